"""Do imported models give their own library's labels? python -m bench.imports MODEL... --photos FOLDER...

Each side reads the same files with its own decoding and preprocessing. Vedette's runs the stored FP32 graph.
"""

import argparse
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
from PIL import Image

import vedette
from bench.markdown import table
from vedette import images
from vedette.export.models import hub
from vedette.runtime.backends.onnxruntime import open_session


def own_pipeline(name: str) -> Callable[[Image.Image], Any]:
    """As the model's card has it."""
    if hub.fetch(name).library == "timm":
        model = timm.create_model(f"{'local-dir' if Path(name).is_dir() else 'hf-hub'}:{name}", pretrained=True).eval()
        transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
        return lambda photo: model(transform(photo)[None])
    from transformers import AutoImageProcessor, AutoModelForImageClassification

    processor, model = AutoImageProcessor.from_pretrained(name), AutoModelForImageClassification.from_pretrained(name)
    return lambda photo: model(**processor(photo, return_tensors="pt")).logits


def compare(name: str, photos: list[Path]) -> list[str]:
    with tempfile.TemporaryDirectory() as folder:
        bundle = vedette.export_models([name], folder)
        frame, session = bundle.manifest.frame, open_session(bundle.read(bundle.manifest.members[0]))
    theirs = own_pipeline(name)
    same, errors, is_frame = [], [], []
    for path in photos:
        ours = session.run(["logits"], {"frames": frame.fit(path.read_bytes())[None]})[0]
        with torch.no_grad(), Image.open(path) as photo:
            expected = theirs(photo.convert("RGB")).numpy()
        same.append(ours.argmax() == expected.argmax())
        errors.append(np.abs(ours - expected).max())
        is_frame.append(photo.size == (frame.width, frame.height))  # which Vedette takes as it is, with no crop
    groups = np.logical_not(is_frame), np.array(is_frame)
    counts = [f"{np.sum(same, where=group)} of {group.sum()}" for group in groups]
    return [name, str(frame), counts[0], f"{np.max(errors, where=groups[0], initial=0):.2g}", counts[1]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+")
    parser.add_argument("--photos", nargs="+", type=Path, required=True)
    parser.add_argument("--count", type=int, default=200, help="taken evenly from the folders")
    arguments = parser.parse_args()
    found = [path for folder in arguments.photos for path in images.find(folder)]
    photos = found[:: max(1, len(found) // arguments.count)][: arguments.count]
    header = ["Model", "Frames", "Same label", "Largest logit error", "Same label, if already of the frame's size"]
    print(table(header, [compare(name, photos) for name in arguments.models]))


if __name__ == "__main__":
    main()
