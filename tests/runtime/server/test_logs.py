import json
import logging

from vedette.runtime.server import logs


def record(second, line=1, text="refused"):
    made = logging.LogRecord("vedette", logging.WARNING, "loop.py", line, "%s", (text,), None)
    made.created = second
    return made


def test_a_flood_is_cut_short_then_counted_and_hides_nothing_else():
    limit = logs.RateLimit()
    assert sum(limit.filter(record(0, text=str(number))) for number in range(100)) == logs.BURST
    assert limit.filter(record(1, line=2))
    later = record(logs.INTERVAL_S)
    assert limit.filter(later) and later.getMessage() == f"refused (and {100 - logs.BURST} more like it)"


def test_a_users_text_stays_within_one_json_line():
    text = 'cam\n{"level": "error"}'
    line = logs.JsonLines().format(record(0, text=text))
    assert "\n" not in line and json.loads(line)["message"] == text
