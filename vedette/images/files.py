"""Image files on disk: finding them by their content, and reading every page."""

import logging
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from PIL import Image

from vedette.errors import InputError
from vedette.images import budget, formats, page
from vedette.images.encoded import decode
from vedette.images.resizing import Reduction
from vedette.images.samples import Pixels

log = logging.getLogger(__name__)

_MOST_KINDS_NAMED = 12


def read(path: Path, reduction: Reduction | None = None) -> Pixels:
    """A file of one picture."""
    try:
        return decode(path.read_bytes(), path.suffix, reduction)
    except (OSError, InputError) as error:
        raise InputError(f"{path}: {error}") from error


def read_pages(path: Path, reduction: Reduction | None = None) -> Iterator[Pixels | InputError]:
    """Each page, or what is wrong with it. It gives at least one item, and at most `count_pages`."""
    try:
        with path.open("rb") as file, formats.as_input_errors():
            image = formats.open_image(file, path.suffix)
            if image.format in ("JPEG", "MPO", "PNG") and not formats.has_pages(image):  # their checks read the bytes
                yield decode(path.read_bytes(), "", reduction)
                return
            for _ in formats.turn_pages(image):
                yield _page_or_error(image, path.stat().st_size)
    except OSError as error:
        yield InputError(f"the file cannot be read: {error.strerror}")
    except InputError as error:
        yield error


def _page_or_error(image: Image.Image, file_bytes: int) -> Pixels | InputError:
    try:
        with formats.as_input_errors(), budget.holding(page.working_bytes(image, file_bytes)):
            return page.decode(image, None)
    except InputError as error:
        return error


def count_pages(path: Path) -> int:
    """Whatever cannot be read counts as one."""
    count = 0
    try:
        with path.open("rb") as file, formats.as_input_errors():
            for _ in formats.turn_pages(formats.open_image(file, path.suffix)):
                count += 1
    except (OSError, InputError):
        count += 1
    return count


def is_image(path: Path) -> bool:
    """By its content; or by its name, so that a damaged one is reported and not passed over."""
    if path.exists() and not path.is_file():  # opening a pipe would wait for ever
        return False
    if formats.format_of_suffix(path.suffix):
        return True
    with suppress(OSError, InputError), path.open("rb") as file, formats.as_input_errors():
        return formats.is_heic(file.read(12)) or bool(formats.open_image(file, ""))
    return False


def is_clutter(name: str) -> bool:
    """Hidden files and the folders that archivers leave behind."""
    return name.startswith(".") or name == "__MACOSX"


def find(folder: Path) -> list[Path]:
    """Every image file under a folder, in name order. The other files are named in one warning."""
    found = []
    others: dict[str, list[Path]] = defaultdict(list)
    for path in _walk(folder, frozenset()):
        if is_image(path):
            found.append(path)
        else:
            others[path.suffix.lower()].append(path.relative_to(folder))
    if others:
        kinds = [f"{first}" + (f" and {len(rest):,} more like it" if rest else "") for first, *rest in others.values()]
        named = ", ".join(kinds[:_MOST_KINDS_NAMED]) + (", and others" if len(kinds) > _MOST_KINDS_NAMED else "")
        log.warning("%s: skipped what is not an image (%d): %s", folder, sum(map(len, others.values())), named)
    return found


def _walk(folder: Path, above: frozenset[Path]) -> Iterator[Path]:
    if (place := folder.resolve()) in above:  # a link back up
        return
    for path in sorted(folder.iterdir()):
        if not is_clutter(path.name):
            yield from _walk(path, above | {place}) if path.is_dir() else [path]
