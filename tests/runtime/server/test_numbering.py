import sys

from vedette.runtime.decision import Decision
from vedette.runtime.server.numbering import REMEMBERED_TOPICS, Numbering


def test_a_topic_in_use_keeps_its_count_among_any_number_of_names_in_bounded_memory():
    numbering = Numbering()

    def topic_seq(name):
        decision = Decision(status="accepted")
        numbering.stamp(decision, f"accepted/{name}/".encode())
        return decision.topic_seq

    assert [topic_seq("retired"), topic_seq("retired")] == [0, 1]
    blocks = sys.getallocatedblocks()
    for turn in range(8):
        assert topic_seq("steady") == turn
        assert not any(topic_seq(f"{turn}-{number}") for number in range(REMEMBERED_TOPICS - 1))
    assert topic_seq("retired") == 0
    assert sys.getallocatedblocks() - blocks < 3 * REMEMBERED_TOPICS
