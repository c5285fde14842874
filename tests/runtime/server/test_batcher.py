import itertools
import math

from hypothesis import given, settings
from hypothesis import strategies as st

from vedette.runtime.server.batcher import BUDGET_BYTES, LEAST_COST_BYTES, Account, Batcher, Job
from vedette.runtime.transport.wire import Header

numbers = itertools.count()


def add(batcher, account, stream, cost_bytes=LEAST_COST_BYTES, expires_s=math.inf, decoded=True):
    job = Job(next(numbers), account, None, Header(stream=stream), cost_bytes, 0.0, expires_s)
    if decoded:
        job.pixels = b"pixels"
    else:
        job.payload, job.payload_bytes = b"file", cost_bytes - LEAST_COST_BYTES
    batcher.add(("sender", stream), job)
    return job


def test_a_lone_frame_is_not_kept_waiting():
    batcher = Batcher()
    job = add(batcher, Account(None), "cam")
    assert batcher.take(64, 0.0) == [job] and not batcher


def test_a_quiet_stream_is_in_the_next_batch_despite_a_flood():
    batcher, account = Batcher(), Account(None)
    for _ in range(1000):
        add(batcher, account, "flood")
    quiet = add(batcher, account, "quiet")
    batch = batcher.take(8, 0.0)
    assert quiet in batch and len(batch) == 8


def test_frames_gather_only_while_every_stream_waits_for_the_decoders():
    def backlog(expires_s=math.inf):
        batcher, account = Batcher(), Account(None)
        jobs = [add(batcher, account, "files", expires_s=expires_s, decoded=False) for _ in range(12)]
        decode(jobs[:1])
        assert batcher.take(64, 0.0) == jobs[:1]
        decode(jobs[1:3])
        return batcher, jobs

    def decode(jobs):
        for job in jobs:
            job.payload, job.pixels = None, b"pixels"

    batcher, jobs = backlog()
    assert batcher.take(64, 0.04) == [] and batcher.take(64, 0.06) == jobs[1:3]
    decode(jobs[3:9])
    assert batcher.take(64, 0.07) == jobs[3:9]
    batcher, jobs = backlog()
    quiet = add(batcher, Account(None), "quiet")
    assert batcher.take(64, 0.01) == [*jobs[1:3], quiet]
    batcher, jobs = backlog(expires_s=10)
    assert batcher.take(64, 0.01) == jobs[1:3]


def test_streams_take_turns_when_a_batch_cannot_hold_them_all():
    batcher, account = Batcher(), Account(None)
    for stream in list(range(6)) * 5:
        add(batcher, account, stream)
    assert [job.header.stream for _ in range(3) for job in batcher.take(2, 0.0)] == list(range(6))


def test_a_frame_being_decoded_holds_back_only_its_own_stream():
    batcher, account = Batcher(), Account(None)
    large, behind, other = (
        add(batcher, account, "a", decoded=False),
        add(batcher, account, "a"),
        add(batcher, account, "b"),
    )
    assert batcher.take(8, 0.0) == [other]
    large.pixels = b"pixels"
    assert batcher.take(8, 0.0) == [large, behind]


def test_late_frames_are_dropped_and_take_no_room_in_the_batch():
    batcher, account = Batcher(), Account(1.0)
    jobs = [add(batcher, account, "cam", expires_s=second) for second in range(6)]
    assert batcher.take(2, 2.5) == jobs[:5]
    assert [job.decision and job.decision.reason for job in jobs[:5]] == ["deadline"] * 3 + [None] * 2


def test_without_a_deadline_a_full_queue_pushes_back():
    batcher, account = Batcher(), Account(None)
    add(batcher, account, "cam", BUDGET_BYTES)
    assert not batcher.has_room(account) and batcher.has_room(Account(None))
    assert batcher.take(1, 0.0)[0].decision is None and batcher.has_room(account)


def test_overload_costs_the_flooding_stream_its_oldest_frames():
    batcher, account = Batcher(), Account(1.0)
    quiet = [add(batcher, account, "quiet") for _ in range(50)]
    flood = [add(batcher, account, "flood", BUDGET_BYTES // 10) for _ in range(40)]
    dropped = [job.decision is not None for job in flood]
    assert dropped == sorted(dropped, reverse=True) and 30 <= sum(dropped) < 40
    assert not any(job.decision for job in quiet)


def test_overload_spares_the_frame_that_is_being_decoded():
    batcher, account = Batcher(), Account(1.0)
    begun = add(batcher, account, "8k", 2 * BUDGET_BYTES, decoded=False)
    begun.payload = None
    waiting = [add(batcher, account, "8k", 2 * BUDGET_BYTES, decoded=False) for _ in range(3)]
    assert [job.decision is None for job in (begun, *waiting)] == [True, False, False, True]


@settings(derandomize=True, deadline=None, max_examples=100, database=None)
@given(st.lists(st.tuples(st.integers(0, 3), st.sampled_from([1, 500, 5000]), st.integers(0, 9)) | st.integers(1, 5)))
def test_every_frame_comes_out_once_and_in_order_within_the_budget(steps):
    batcher, account, added, taken = Batcher(), Account(1.0), [], []
    for step in steps:
        if isinstance(step, int):
            taken += batcher.take(step, 3.0)
        else:
            added.append(add(batcher, account, step[0], step[1] * LEAST_COST_BYTES, expires_s=step[2]))
            assert account.held_bytes < BUDGET_BYTES + added[-1].cost_bytes
    while batcher:
        taken += batcher.take(4, 3.0)
    by_stream = [[job.number for job in sorted(jobs, key=lambda job: job.header.stream)] for jobs in (added, taken)]
    assert by_stream[0] == by_stream[1] and account.held_bytes == 0
