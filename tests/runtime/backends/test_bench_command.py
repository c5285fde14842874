import sys

from bench.gpu.__main__ import add_speedups, run_step


def test_a_step_that_hangs_keeps_the_results_it_printed():
    step = run_step(["sh", "-c", """echo '{"name": "a"}'; echo note; sleep 600"""], limit_s=1)
    assert (step["status"], step["results"], step["output"].strip()) == ("timed out", [{"name": "a"}], "note")


def test_a_failing_or_missing_program_fails_its_step():
    assert run_step([sys.executable, "-c", "raise SystemExit(3)"], 60)["status"] == "failed"
    assert run_step(["no-such-sanitizer"], 60)["status"] == "failed"


def test_tests_that_were_all_skipped_do_not_count_as_passed():
    assert run_step(["echo", "2 skipped, 7 deselected in 0.1s"], 60)["status"] == "skipped"
    assert run_step(["echo", "1 passed, 2 skipped in 0.1s"], 60)["status"] == "passed"


def test_the_speedup_is_over_the_fastest_peer_on_the_same_case():
    rows = [("ours", 1, 2.0), ("peer a", 1, 10.0), ("peer b", 1, 6.0), ("peer a", 2, 1.0)]
    results = [dict(zip(("name", "batch", "us_per_batch"), row, strict=True)) for row in rows] + [{"name": "peer c"}]
    add_speedups(results, ["batch"], ["peer"])
    assert [result.get("speedup_over_fastest_peer") for result in results] == [3, None, None, None, None]
