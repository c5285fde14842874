"""Why one frame was accepted or refused."""

from bisect import bisect_right
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from vedette.errors import EngineError
from vedette.evaluation import reconstruction
from vedette.images import Pixels
from vedette.runtime.cascade.cascade import Cascade
from vedette.runtime.cascade.outcome import clears
from vedette.runtime.cascade.scout import settled_by_scout
from vedette.runtime.decision import Decision
from vedette.runtime.monitor import pictures

_CLASSES_SHOWN = 5


class Score(NamedTuple):
    check: str
    value: float
    threshold: float | None
    deciles: list[float]
    result: str  # passed, failed, not checked (it has no threshold) or not reached

    @property
    def standing(self) -> str:
        """Among the calibration frames that were accepted."""
        tenths = bisect_right(self.deciles, self.value)
        return {0: "lowest 10%", 9: "highest 10%"}.get(tenths, f"{10 * tenths}% to {10 * tenths + 10}%")


@dataclass(frozen=True)
class Explanation:
    decision: Decision
    verdict: str
    ensemble: str  # how many members ran, in words
    scores: list[Score]
    top_classes: list[tuple[str, float]]  # with their probabilities
    views: dict[str, Pixels]


def explain(cascade: Cascade, image: Pixels) -> Explanation:
    """Tiers that the frame did not reach are run too, to show what they would have said."""
    bundle = cascade.bundle
    manifest, found = bundle.manifest, cascade.calibration
    frames = manifest.frame.fit_all([image])
    (decision,) = cascade.decide(frames)
    if decision.status == "error":
        raise EngineError(f"{decision.reason}; see `vedette doctor`")
    unhindered, votes = cascade.score(frames)
    if not np.isfinite(unhindered.table).all():
        raise EngineError("an engine gave a score that is not a finite number; see `vedette doctor`")

    scores = []
    for check in manifest.checks:
        value, threshold = decision.scores.get(check, float(unhindered.scores[check][0])), found.thresholds.get(check)
        if check not in decision.scores:
            result = "not reached"
        elif threshold is None:
            result = "not checked"
        else:  # the decision's scores are rounded, so it has the last word
            is_low = not clears(np.array(value), round(threshold, 5))
            fails = check == decision.reason or (decision.status == "rejected" and is_low)
            result = "failed" if fails else "passed"
        scores.append(Score(check, value, threshold, found.deciles[check], result))

    logits = cascade.ensemble.fusion(votes[:, : decision.members or None]).logits[0]
    odds = np.exp(logits - logits.max())
    likeliest = np.argsort(-odds, kind="stable")[:_CLASSES_SHOWN]
    top_classes = [(manifest.classes[label], float(odds[label] / odds.sum())) for label in likeliest]

    if pictures.has_picture_engine(bundle):
        rebuilt = pictures.reconstruct(cascade, frames)
    else:
        rebuilt = reconstruction.from_graph(bundle, type(cascade.backend), frames)
    views = pictures.views(frames[0], rebuilt[0] if rebuilt else None)
    ensemble = _members_run(decision, len(manifest.members))
    return Explanation(decision, _verdict(decision, scores), ensemble, scores, top_classes, views)


def _verdict(decision: Decision, scores: list[Score]) -> str:
    for score in scores:
        if score.check == decision.reason:
            return f"rejected by {score.check}: {score.value:.4g} is below the threshold of {score.threshold:.4g}"
    return f"accepted as {decision.label}"


def _members_run(decision: Decision, total: int) -> str:
    if not (ran := decision.members):
        because = ", since the scout settled it" * settled_by_scout(decision)
        return f"0 of {total} members ran{because}; the classes are what they would have said"
    return f"{ran} of {total} members ran" + ", which settled it" * (ran < total)
