"""An explanation as one picture, drawn with Pillow because a device has no matplotlib."""

from functools import cache
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from vedette.evaluation.explanation import Explanation, Score
from vedette.runtime.monitor import pictures

_WIDTH, _MARGIN, _VIEW, _GAP, _SCORE_ROW, _CLASS_ROW = 960, 30, 210, 20, 52, 26  # pixels
_AXIS_START, _AXIS_END = 260, 740
_TEXT, _FAINT, _RULE, _PASS, _FAIL = "#1b1f23", "#6a737d", "#e2e5e9", "#2374c4", "#dd6b10"
_LEGEND = "dot: this frame; line: the threshold; ticks: the deciles of accepted calibration frames"


def draw(explanation: Explanation) -> Image.Image:
    scores_top = 100 + _VIEW + 50
    classes_top = scores_top + 40 + _SCORE_ROW * len(explanation.scores)
    canvas = Image.new("RGB", (_WIDTH, classes_top + 40 + _CLASS_ROW * len(explanation.top_classes)), "white")
    pen = ImageDraw.Draw(canvas)
    _write(pen, _MARGIN, 42, explanation.verdict, _FAIL if explanation.decision.reason else _PASS, size=24)

    for column, (caption, pixels) in enumerate(explanation.views.items()):
        left, view = _MARGIN + column * (_VIEW + _GAP), pictures.to_image(pixels)
        scale = _VIEW / max(view.size)
        size = max(1, round(view.width * scale)), max(1, round(view.height * scale))
        canvas.paste(view.resize(size, Image.Resampling.NEAREST), (left, 100))
        _write(pen, left, 86, caption + ": yellow is alike" * (caption == "SSIM map"), _FAINT)

    _write(pen, _MARGIN, scores_top - 10, "Scores", size=18)
    _write(pen, _AXIS_START, scores_top - 10, _LEGEND, _FAINT, size=13)
    for row, score in enumerate(explanation.scores):
        _draw_score(pen, scores_top + 36 + row * _SCORE_ROW, score)

    _write(pen, _MARGIN, classes_top - 4, "Top classes", size=18)
    _write(pen, _AXIS_START, classes_top - 4, explanation.ensemble, _FAINT, size=13)
    for row, (name, probability) in enumerate(explanation.top_classes):
        y = classes_top + 28 + row * _CLASS_ROW
        _write(pen, _MARGIN, y, name, right=_AXIS_START - 10)
        pen.rectangle((_AXIS_START, y - 6, _AXIS_END, y + 6), _RULE)
        end = _AXIS_START + probability * (_AXIS_END - _AXIS_START)
        pen.rectangle((_AXIS_START, y - 6, end, y + 6), _FAINT if explanation.decision.reason else _PASS)
        _write(pen, _AXIS_END + _GAP, y, f"{probability:.1%}")
    return canvas


def _draw_score(pen: ImageDraw.ImageDraw, y: int, score: Score) -> None:
    marks = [score.value, *score.deciles, *([] if score.threshold is None else [score.threshold])]
    padding = (max(marks) - min(marks)) / 12 or 1

    def x(value: float) -> float:
        return float(np.interp(value, (min(marks) - padding, max(marks) + padding), (_AXIS_START, _AXIS_END)))

    color = {"passed": _PASS, "failed": _FAIL}.get(score.result, _FAINT)
    _write(pen, _MARGIN, y, score.check)
    _write(pen, 150, y, f"{score.value:.4g}", color)
    pen.rectangle((_AXIS_START, y - 3, _AXIS_END, y + 3), _RULE)
    if score.threshold is not None:
        pen.rectangle((_AXIS_START, y - 3, x(score.threshold), y + 3), "#f6d3b4")
        pen.line((x(score.threshold), y - 13, x(score.threshold), y + 13), _TEXT, 2)
        _write(pen, x(score.threshold) + 5, y - 17, f"{score.threshold:.4g}", _FAINT, size=12)
    for decile in score.deciles:
        pen.line((x(decile), y - 8, x(decile), y + 8), _FAINT)
    pen.ellipse((x(score.value) - 7, y - 7, x(score.value) + 7, y + 7), color, "white")
    _write(pen, _AXIS_END + _GAP, y - 8, score.result, color)
    _write(pen, _AXIS_END + _GAP, y + 10, score.standing, _FAINT, size=12)


def _write(
    pen: ImageDraw.ImageDraw, x: float, y: float, text: str, color: str = _TEXT, size: int = 15, right: int = _WIDTH
) -> None:
    """One line, centred on y, and cut short before `right`."""
    line = " ".join(text.split())[:200]
    while len(line) > 4 and x + pen.textlength(line, _font(size)) > right:
        line = f"{line[:-4]}..."
    pen.text((x, y), line, color, _font(size), anchor="lm")


@cache
def _font(size: int) -> Any:
    try:
        return ImageFont.truetype("DejaVuSans.ttf", size)  # it has more scripts than Pillow's own
    except OSError:
        return ImageFont.load_default(size)
