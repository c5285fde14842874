"""What Vedette says about one frame. As JSON, it is the reply on the wire and a line of `classify`'s output."""

from typing import Any, Literal

import msgspec

Status = Literal["accepted", "rejected", "dropped", "error"]
TrackId = int | float | str
ObjectBox = tuple[float, float, float, float]  # x, y, width, height


class Decision(msgspec.Struct, kw_only=True, gc=False):
    stream: Any = None
    id: Any = None
    seq: int | None = None  # counts the decisions that a server has sent
    status_seq: int | None = None  # those with this status
    topic_seq: int | None = None  # those with this status and stream
    status: Status
    label: str | None = None  # only if accepted
    confidence: float | None = None  # only if accepted
    reason: str | None = None  # the check that refused the frame, or what was wrong with it
    scores: dict[str, float] = {}  # of the tiers that it reached; higher is more familiar
    members: int = 0  # that ran; none if a guard or the scout decided
    latency_ms: float | None = None
    bundle: str | None = None
    meta: Any = None
    captured_at: float | None = None  # Unix time, as the sender gave it
    decided_at: float | None = None  # Unix time, on the server
    track: TrackId | None = None
    settled: bool | None = None  # of a track: whether this answer is final
    box: ObjectBox | None = None  # of one of the `objects`, as it was sent
    objects: "list[Decision] | None" = None  # one for each box, in order


encode = msgspec.json.Encoder().encode
decode = msgspec.json.Decoder(Decision).decode
