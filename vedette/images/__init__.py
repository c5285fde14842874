"""Decoding and resizing. Every entry point goes through here, so one picture gets one decision by every route."""

from vedette.images.encoded import Encoded, decode, is_sendable, small_size
from vedette.images.files import count_pages, find, is_clutter, is_image, read, read_pages
from vedette.images.formats import FORMATS
from vedette.images.frame_format import FrameFormat, as_array, check_batch, to_plain
from vedette.images.layouts import PLAIN_COLORS, Color, Layout, is_8_bit_yuv
from vedette.images.resizing import Box, Framing, ResizeMethod
from vedette.images.samples import MAX_PIXELS, Pixels, check_pixel_count, to_uint8
from vedette.images.yuv import YUV_COLORS, Matrix, Range, picture_height

__all__ = [
    "FORMATS",
    "MAX_PIXELS",
    "PLAIN_COLORS",
    "YUV_COLORS",
    "Box",
    "Color",
    "Encoded",
    "FrameFormat",
    "Framing",
    "Layout",
    "Matrix",
    "Pixels",
    "Range",
    "ResizeMethod",
    "as_array",
    "check_batch",
    "check_pixel_count",
    "count_pages",
    "decode",
    "find",
    "is_8_bit_yuv",
    "is_clutter",
    "is_image",
    "is_sendable",
    "picture_height",
    "read",
    "read_pages",
    "small_size",
    "to_plain",
    "to_uint8",
]
