"""A CUDA graph has one batch size, so a GPU engine runs a few sizes and pads each batch up to the next."""

_SMALL_BUCKETS = (1, 8)  # far apart: each has to be built, and launches, not rows, set the cost of a small batch
_FIRST_LARGE_BUCKET = 64


def batch_buckets(max_batch: int) -> tuple[int, ...]:
    large = (_FIRST_LARGE_BUCKET << doublings for doublings in range(max_batch.bit_length()))
    return (*(size for size in (*_SMALL_BUCKETS, *large) if size < max_batch), max_batch)
