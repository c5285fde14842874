"""Tracks that are fed frames whose scores the test dictates."""

import itertools

import numpy as np
from msgspec.structs import replace

from vedette.bundle import Bundle, ObjectRule
from vedette.runtime import objects
from vedette.runtime.decision import Decision
from vedette.runtime.tracks.table import Tracks
from vedette.runtime.transport.wire import Header, Object

RULE = ObjectRule(keep=0.97, tracks=100, threshold=0.0, spread=1.0, likeness=0.5)
CLEAR, STRANGE = 9.0, -9.0


def with_rule(bundle, **changes):
    calibration = replace(bundle.calibration, objects=replace(RULE, **changes))
    return Bundle(bundle.folder, replace(bundle.manifest, calibration=calibration))


class Scripted:
    def __init__(self, folder, **changes):
        self.bundle, self.tracks, self.scored = with_rule(Bundle.open(folder), **changes), Tracks(), 0
        self._numbers = itertools.count()

    def see(self, score, label="stop", *, shade=100, moves=True, x=None, now_s=0.0, sender=None, track=1, **keys):
        """One frame. Its brightness wavers a little, as a moving object's picture does."""
        header = Header(id=next(self._numbers), **keys)
        image = np.full((32, 1000, 3), shade * (1 + 0.06 * moves * (header.id % 2)), np.uint8)
        header.track, header.objects = (track, None) if x is None else (None, [Object((x, 0, 32, 32), track)])
        sightings = objects.cut_out(header, image, self.bundle.manifest.frame, now_s, sender)

        def judge(frames):
            self.scored += len(frames)
            if score is None:
                return [Decision(status="error", reason="the engine failed")], [label]
            scores = {"confidence": 0.9, "familiarity": score}
            if score > 0:
                return [Decision(status="accepted", label=label, scores=scores, members=3)], [label]
            return [Decision(status="rejected", reason="familiarity", scores=scores, members=3)], [label]

        self.tracks.decide(sightings, self.bundle, judge)
        reply = objects.reply(header, sightings)
        return reply if x is None else reply.objects[0]

    def settle(self, score, **keys):
        """How many frames it took."""
        return next(count for count in range(1, 100) if self.see(score, **keys).settled)

    def events(self):
        return [(each.label, each.cause) for each in self.tracks.take_events()]
