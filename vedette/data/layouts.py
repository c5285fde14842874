"""How folders of images are laid out: wrappers, splits, classes, and the names that mark one object's frames."""

import re
from pathlib import Path
from typing import Literal

from vedette import images
from vedette.errors import InputError

Split = Literal["train", "val", "test"]

_TRACK_NAME = re.compile(r"(\d{5})_\d{5}")  # GTSRB's TRACK_FRAME
_CHIP_NAME = re.compile(r"\w+_(real|synth)_A_elevDeg_.*")  # SAMPLE's, which lie in SCALING/real/CLASS folders
_SPLIT_WORDS: dict[Split, str] = {"train": "train(ing)?", "val": "val(id(ation)?)?|dev", "test": "test(ing)?"}


def splits(root: Path) -> dict[Split, Path]:
    """Empty unless the folder holds two or more splits. One alone may be a class: a train is also a vehicle."""
    if not root.is_dir():
        return {}
    while len(folders := _folders(root)) == 1:
        root = folders[0]
    found: dict[Split, Path] = {}
    for split, words in _SPLIT_WORDS.items():
        name = re.compile(rf"((final|seg)[ _-])?({words})([ _-]?(set|data|images|\d{{4}}))?", re.IGNORECASE)
        matching = [folder for folder in folders if name.fullmatch(folder.name)]
        if len(matching) > 1:
            raise InputError(f"{root} holds two {split} splits, {matching[0].name} and {matching[1].name}; give one")
        if matching:
            found[split] = matching[0]
    return found if len(found) > 1 else {}


def files_by_class(root: Path) -> dict[str, list[Path]]:
    """A class is a folder under the root, after any wrappers such as GTSRB/Final_Training/Images."""
    paths = images.find(root)
    if paths and all(_CHIP_NAME.fullmatch(path.stem) for path in paths):
        names = sorted({path.parent.name for path in paths})
        return {name: [path for path in paths if path.parent.name == name] for name in names}
    while True:
        folders, loose = _folders(root), [path for path in paths if path.parent == root]
        if len(folders) != 1 or loose:
            break
        root = folders[0]
    if len(folders) < 2:
        return {root.resolve().name: paths}
    if loose:
        raise InputError(f"{loose[0]} lies beside the class folders; move it into one, or out of {root}")
    by_class: dict[str, list[Path]] = {folder.name: [] for folder in folders}
    for path in paths:
        by_class[path.parts[len(root.parts)]].append(path)
    return by_class


def group_of(path: Path) -> str:
    if track := _TRACK_NAME.fullmatch(path.stem):
        return str(path.with_name(track[1]))
    return path.name if _CHIP_NAME.fullmatch(path.stem) else str(path)  # a chip has one name in both scalings


def _folders(root: Path) -> list[Path]:
    return sorted(path for path in root.iterdir() if path.is_dir() and not images.is_clutter(path.name))
