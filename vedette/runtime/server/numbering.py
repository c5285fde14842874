"""Numbers decisions in the order in which they are sent, so that a reader can count those that it missed.

A subscription selects everything, a status or a topic, and there is a count for each of the three.
"""

from typing import get_args

from vedette.runtime.decision import Decision, Status

REMEMBERED_TOPICS = 16_384
"""A topic is forgotten, and counts from 0 again, only after this many others have been used since it last was."""


class Numbering:
    def __init__(self) -> None:
        self._total = 0
        self._by_status = dict.fromkeys(get_args(Status), 0)
        self._by_topic: dict[int, int] = {}  # by its hash, as a topic may be kilobytes long
        self._by_older_topic: dict[int, int] = {}

    def stamp(self, decision: Decision, topic: bytes) -> None:
        decision.seq = self._total
        self._total += 1
        decision.status_seq = count = self._by_status[decision.status]
        self._by_status[decision.status] = count + 1

        key = hash(topic)
        count = self._by_topic.get(key, 0)
        if not count:
            count = self._by_older_topic.get(key, 0)
            if len(self._by_topic) >= REMEMBERED_TOPICS:
                self._by_older_topic, self._by_topic = self._by_topic, {}
        decision.topic_seq = count
        self._by_topic[key] = count + 1
