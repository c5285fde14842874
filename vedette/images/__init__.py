"""Decoding and resizing. Every entry point goes through here, so one picture gets one decision by every route."""

from vedette.images.encoded import Encoded, decode, is_sendable
from vedette.images.files import count_pages, find, is_clutter, is_image, read, read_pages
from vedette.images.formats import FORMATS
from vedette.images.frame_format import Box, Color, FrameFormat, ResizeMethod, check_batch
from vedette.images.samples import MAX_PIXELS, Pixels, check_pixel_count, to_uint8

__all__ = [
    "FORMATS",
    "MAX_PIXELS",
    "Box",
    "Color",
    "Encoded",
    "FrameFormat",
    "Pixels",
    "ResizeMethod",
    "check_batch",
    "check_pixel_count",
    "count_pages",
    "decode",
    "find",
    "is_clutter",
    "is_image",
    "is_sendable",
    "read",
    "read_pages",
    "to_uint8",
]
