"""Class names from the label files that training tools write."""

import ast
import csv
import json
import logging
import re
import unicodedata
from pathlib import Path
from typing import Any

from vedette.errors import InputError

log = logging.getLogger(__name__)

_LIST_KEYS = "id2label", "names", "label_names", "labels", "classes", "class_names", "class_to_idx", "label2id"
_INDEX_COLUMNS = {"", "#", "id", "idx", "index", "class_id", "classid", "class_index", "label_id"}
_NAME_COLUMNS = "display_name", "name", "class_name", "classname", "label_name", "signname", "label", "class"
_MARKED = r"\s*[:,;=\t]\s*"
# A mark shows that the number is an index. After a mere space, the numbers must count the lines from at most this.
_NUMBERED_LINES = (
    (rf"(?P<index>\d+){_MARKED}(?P<name>.+)", None),
    (rf"(?P<name>.+?){_MARKED}(?P<index>\d+)", None),
    (r"(?P<index>\d+)[.)]?\s+(?P<name>.+)", 1),
    (r"(?P<name>.+?)\s+(?P<index>\d+)", 0),
)
_WORDNET_ID = re.compile(r"n\d{8}[\s,:]+(?=\S)")
_LEAST_DISTINCT_SHARE = 0.9  # ImageNet has two cranes. "1 star, 2 stars, 3 stars" is names, not a numbered list


def read_class_names(path: Path) -> list[str]:
    """In the order of the models' outputs."""
    try:
        text = path.read_text("utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8; save it as UTF-8") from None
    if "\0" in text:
        raise InputError(f"{path} looks like UTF-16; save it as UTF-8")
    try:
        if path.suffix.lower() in (".yaml", ".yml"):
            return from_structure(_yaml(text))
        if path.suffix.lower() == ".json" or re.match(r"""\s*(\{|\[\s*["'\d])""", text):
            return from_literal(text)
        return _from_lines([line.strip() for line in text.splitlines() if line.strip(" \t,;")], path)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def from_literal(text: str) -> list[str]:
    """JSON, or a list or a dictionary as Python prints it."""
    try:
        return from_structure(json.loads(text))
    except (json.JSONDecodeError, RecursionError) as error:
        try:
            content = ast.literal_eval(text.strip())
        except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
            raise InputError(f"it is not JSON ({error})") from None
    return from_structure(content)


def from_structure(content: Any) -> list[str]:
    """A list, index to name, or name to index, perhaps under a usual key."""
    if isinstance(content, dict):
        content = next((content[key] for key in _LIST_KEYS if isinstance(content.get(key), dict | list)), content)
    if isinstance(content, dict) and content:
        by_value = all(isinstance(key, str) and isinstance(value, int) for key, value in content.items())
        by_value |= not all(str(key).isdecimal() for key in content)
        pairs = [(str(value), key) if by_value else (str(key), value) for key, value in content.items()]
        if not all(index.isdecimal() for index, _ in pairs):
            raise InputError(f"expected a list of names, index to name, name to index, or one of the keys {_LIST_KEYS}")
        content = _in_order([(int(index), name) for index, name in pairs])
    if not isinstance(content, list | tuple):
        raise InputError("expected a list of names, index to name, or name to index")
    # Keras writes ["n01440764", "tench"].
    names = [each[1] if isinstance(each, list | tuple) and len(each) == 2 else each for each in content]
    if not all(isinstance(name, str | int) and str(name).strip() for name in names):
        raise InputError("expected each class to have a name")
    return [" ".join(unicodedata.normalize("NFC", str(name)).split()) for name in names]


def _yaml(text: str) -> Any:
    import yaml

    try:
        return yaml.load(text, yaml.BaseLoader)  # all text, so that a class called "no" stays one
    except yaml.YAMLError as error:
        raise InputError(f"it is not YAML ({error})") from None


def _from_lines(lines: list[str], path: Path) -> list[str]:
    if not lines:
        raise InputError("it names no class")
    is_table = path.suffix.lower() in (".csv", ".tsv")
    if (names := _under_header(lines, is_table)) is None:
        names = _cells(lines[0]) if len(lines) == 1 else _without_numbers(lines, path)
    if names is None:
        if is_table and any(len(_cells(line)) > 1 for line in lines):
            raise InputError("expected one column, an index and a name, or a first row that titles the columns so")
        names = lines
    if all(_WORDNET_ID.match(name) for name in names):
        names = [_WORDNET_ID.sub("", name, 1) for name in names]
    return from_structure([_unquoted(name) for name in names])


def _without_numbers(lines: list[str], path: Path) -> list[str] | None:
    for pattern, highest_first in _NUMBERED_LINES:
        pairs = [(int(match["index"]), match["name"]) for line in lines if (match := re.fullmatch(pattern, line))]
        if len(pairs) < len(lines) or len({name for _, name in pairs}) < _LEAST_DISTINCT_SHARE * len(pairs):
            continue
        if highest_first is None or (_is_complete(pairs) and min(pairs)[0] <= highest_first):
            log.info("%s: the number in %r is taken as its index, not as part of its name", path, lines[0])
            return _in_order(pairs)
    return None


def _under_header(lines: list[str], is_table: bool) -> list[str] | None:
    """The first row titles a column of names. Outside a table's file, it must title one of indices too."""
    header = [cell.lower().replace(" ", "_") for cell in _cells(lines[0])]
    index = next((column for column, title in enumerate(header) if title in _INDEX_COLUMNS), None)
    name = next((header.index(title) for title in _NAME_COLUMNS if title in header), None)
    if name is None or (index is None and not (is_table and len(header) == 1)):
        return None
    pairs = []
    for row, line in enumerate(lines[1:]):
        cells = _cells(line, _delimiter(lines[0]))
        if len(cells) != len(header) or not (index is None or cells[index].isdecimal()):
            raise InputError(f"got the row {line!r}; expected {len(header)} columns, with a whole number as the index")
        pairs.append((row if index is None else int(cells[index]), cells[name]))
    return _in_order(pairs)


def _delimiter(line: str) -> str:
    return max(",;\t", key=line.count)


def _cells(line: str, delimiter: str | None = None) -> list[str]:
    return [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter or _delimiter(line)))]


def _unquoted(name: str) -> str:
    quoted = re.fullmatch(r"""(["'])(.+)\1,?""", name)
    return quoted[2].replace('""', '"') if quoted else name


def _is_complete(pairs: list[tuple[int, Any]]) -> bool:
    indices = sorted(index for index, _ in pairs)
    return indices in (list(range(len(pairs))), list(range(1, len(pairs) + 1)))


def _in_order(pairs: list[tuple[int, Any]]) -> list[Any]:
    if not _is_complete(pairs):
        raise InputError(
            "its indices have a gap or a repeat; expected each once, from 0 or from 1, or a JSON list of the names"
        )
    return [name for _, name in sorted(pairs, key=lambda pair: pair[0])]
