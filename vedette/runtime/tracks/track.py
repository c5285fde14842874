"""One object: its answer so far, and the event that reports it."""

import math
from typing import Any, Literal, NamedTuple

import msgspec
from msgspec.structs import replace

from vedette.bundle import Bundle
from vedette.runtime.decision import Decision, ObjectBox, TrackId
from vedette.runtime.event import Event
from vedette.runtime.objects import Sighting
from vedette.runtime.tracks.evidence import TrackEvidence, check_of, rule_of
from vedette.runtime.tracks.trail import Step, Trail

Cause = Literal["settled", "timeout", "reused", "evicted", "stopped"]

_REPEAT_WEIGHT = 0.5  # not 0, or a parked object would never settle
_MOST_DOUBTS = 2  # frames in a row that contradict a settled answer, and may only be something passing in front


class TrackEvent(Event, kw_only=True, gc=False):
    track: TrackId | None
    label: str | None
    confidence: float | None
    scores: dict[str, float]
    settled: bool
    cause: Cause
    frames: int
    id: Any  # this and the next two are the best frame's
    box: ObjectBox | None
    captured_at: float | None
    bundle: str | None


class _Best(NamedTuple):
    label: str
    score: float
    confidence: float | None
    id_json: bytes
    box: ObjectBox | None
    captured_at: float | None


class Track:
    __slots__ = ("_best", "_doubts", "_evidence", "_frames", "_id", "_stream_json", "answer", "trail")
    _evidence: TrackEvidence
    _best: _Best

    def __init__(self, sighting: Sighting) -> None:
        self._stream_json, self._id = sighting.stream_json, sighting.track
        self.trail = Trail(sighting)
        self.answer: Decision | None = None
        self._frames = self._doubts = 0

    @property
    def is_settled(self) -> bool:
        return bool(self.answer and self.answer.settled)

    def repeat_answer(self, step: Step) -> Decision:
        """For a frame that needs no scoring."""
        assert self.answer
        self.trail.trust(step)
        self._doubts = 0
        return replace(self.answer, members=0)

    def is_another_object(self, step: Step, decision: Decision, label: str, bundle: Bundle) -> bool:
        """It is, if the frame breaks with the last, and the networks also see something else in it."""
        if not (self.answer and step.looks_different):
            return False
        alone = TrackEvidence(rule_of(bundle.calibration))
        alone.add(label, _score(decision, bundle))
        has_same_answer = self.answer.label in (decision.label, alone.label if alone.is_accepted else None)
        # One object's score may wander across the threshold, but it keeps its likeliest label.
        may_have_wandered = alone.label is not None and alone.label == self._evidence.label and not step.is_displaced
        if has_same_answer or may_have_wandered:
            self._doubts = 0
            return False
        self._doubts += self.is_settled
        is_clearly_known = decision.status == "accepted" and alone.is_beyond_doubt
        return step.is_displaced or (self.is_settled and is_clearly_known) or self._doubts > _MOST_DOUBTS

    def learn(self, sighting: Sighting, step: Step, label: str, bundle: Bundle) -> Decision:
        """Takes in a scored frame, and gives the answer for it."""
        decision = sighting.decision
        assert decision
        if self.answer and self.answer.settled:
            if not (step.looks_different and self._doubts):
                self.repeat_answer(step)
            return replace(self.answer, members=decision.members)

        is_first = not self.answer or self.answer.bundle != bundle.id  # two bundles' scores do not add up
        if is_first:
            self._evidence = TrackEvidence(rule_of(bundle.calibration))
        evidence, score, check = self._evidence, _score(decision, bundle), check_of(bundle.calibration)
        evidence.add(label, score, _REPEAT_WEIGHT if step.is_repeat and not is_first else 1.0)
        self.trail.trust(step)
        self._frames += 1
        if is_first or (label == evidence.label, score) > (self._best.label == evidence.label, self._best.score):
            confidence, captured_at = decision.scores.get("confidence"), sighting.header.captured_at
            self._best = _Best(label, score, confidence, sighting.id_json, sighting.box, captured_at)

        scores = decision.scores | {check: round(evidence.score, 5)}
        self.answer = answer = Decision(
            status="accepted", scores=scores, members=decision.members, bundle=bundle.id, settled=evidence.is_settled
        )
        if evidence.is_accepted:
            answer.label, answer.confidence = self._best.label, self._best.confidence
        else:
            answer.status, answer.reason = "rejected", check if evidence.label else decision.reason or check
        return replace(answer)

    def event(self, cause: Cause) -> TrackEvent:
        answer, best = self.answer, self._best
        assert answer
        return TrackEvent(
            event="track",
            stream=msgspec.json.decode(self._stream_json),
            status=answer.status,
            reason=answer.reason,
            track=self._id,
            label=answer.label,
            confidence=answer.confidence,
            scores=answer.scores,
            settled=self.is_settled,
            cause=cause,
            frames=self._frames,
            id=msgspec.json.decode(best.id_json),
            box=best.box,
            captured_at=best.captured_at,
            bundle=answer.bundle,
        )


def _score(decision: Decision, bundle: Bundle) -> float:
    check = check_of(bundle.calibration)
    return decision.scores[check] if decision.reason in (None, check) else -math.inf
