"""Train and evaluate every protocol: python -m bench.protocols DATA_FOLDER WORK_FOLDER [NAME...]

Run it again after a kill: finished networks, bundles and results are kept. It prints the tables of docs/accuracy.md.
"""

import argparse
import json
import logging
import shutil
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from msgspec.structs import replace

import vedette
from bench.protocols import detectors, robustness, tables
from bench.protocols.data import PROTOCOLS, Protocol
from vedette.bundle import ENSEMBLE_CHECKS, Bundle
from vedette.data import datasets
from vedette.evaluation.evaluate import Evaluation
from vedette.storage import write_atomically
from vedette.training import material, weights
from vedette.training.recipe import Recipe
from vedette.training.train import train


def variants(name: str, recipe: Recipe) -> dict[str, tuple[Recipe, list[str]]]:
    """Further bundles: each one's recipe, and the patterns of the weights that it shares."""
    members = recipe.members
    if name.startswith("sim-to-real"):
        return {"one member": (replace(recipe, members=replace(members, count=1)), ["*.safetensors"])}
    if name != "sar":
        return {}
    recipe = replace(recipe, scout=replace(recipe.scout, enabled=False))  # they are the papers' variants
    unknown_class = replace(recipe, probes=False, members=replace(members, unknown_class=True))
    return {
        "weighted fusion": (replace(recipe, fusion="weighted"), ["*.safetensors"]),
        "unknown class": (unknown_class, ["autoencoder.*", "generator.*", "gate.*"]),
    }


def trained(protocol: Protocol, recipe: Recipe, data: Path, work: Path, folder: Path) -> Bundle:
    finished, settings = folder / "finished-recipe.json", msgspec.json.encode(recipe)
    if not finished.exists() or finished.read_bytes() != settings:
        measured = protocol.measured_file(data), protocol.measured_frames or None
        train(protocol.training_file(data, work), folder, recipe, None, *measured)
        write_atomically(finished, settings)
    return Bundle.open(folder)


def evaluated(protocol: Protocol, bundle: Bundle, data: Path, work: Path) -> Evaluation:
    with vedette.load(bundle.folder) as cascade:
        return Evaluation(cascade, *protocol.test_frames(data, work, bundle.manifest))


def run(name: str, recipe: Recipe, data: Path, work: Path) -> dict[str, Any]:
    protocol = PROTOCOLS[name]
    bundle = trained(protocol, recipe, data, work, work / name)
    evaluation = evaluated(protocol, bundle, data, work)

    guards = [check for check in evaluation.checks if check not in ENSEMBLE_CHECKS]
    subsets = {f"without {left}": [each for each in evaluation.checks if each != left] for left in evaluation.checks}
    subsets |= {"guards alone": guards} if guards else {}
    ablation = {title: evaluation.strictness_survived(checks) for title, checks in subsets.items()}
    ablation["cascade, with no ranking beyond the highest keep"] = evaluation.curves["cascade"].clip(min=0)
    measured = protocol.measured_file(data), protocol.measured_frames or None
    frame, has_backbone = bundle.manifest.frame, bool(bundle.manifest.backbone)
    sized = replace(recipe, size=(frame.height, frame.width))
    gathered = material.gather(sized, protocol.training_file(data, work), None, *measured, has_backbone)
    peers = detectors.scores(bundle, recipe, gathered.training, evaluation.frames)
    test, unknown = protocol.test_frames(data, work, bundle.manifest)
    foreign = datasets.load(data / "cifar100.npz", bundle.manifest.frame).frames[::-1]
    brightness = evaluation.measure(evaluation.frames.mean(axis=(1, 2, 3))).auroc

    result = {
        "members": len(bundle.manifest.members),
        "keep": bundle.calibration.keep,
        "keep_interval": bundle.calibration.keep_interval,
        "quality": bundle.manifest.quality,
        "summary": evaluation.summary(),
        "faults": robustness.wrongly_labelled(bundle, test),
        "pollution": None
        if gathered.is_cross_validated  # which leaves no frames to calibrate on again
        else robustness.accepted_after_pollution(bundle, gathered.calibration, foreign, unknown),
        "brightness_auroc": np.maximum(brightness, 1 - brightness).item(),
        "ablation": {title: evaluation.measure(scores) for title, scores in ablation.items()},
        "detectors": {title: evaluation.measure(scores) for title, scores in peers.items()},
        "variants": {},
    }
    for title, (other_recipe, shared) in variants(name, recipe).items():
        folder = work / f"{name}-{title.lower().replace(' ', '-')}"
        (folder / weights.FOLDER_NAME).mkdir(parents=True, exist_ok=True)
        for path in (path for pattern in shared for path in (bundle.folder / weights.FOLDER_NAME).glob(pattern)):
            shutil.copy(path, folder / weights.FOLDER_NAME)
        other = trained(protocol, other_recipe, data, work, folder)
        result["variants"][title] = evaluated(protocol, other, data, work).summary()
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(PROTOCOLS)}; by default all")
    parser.add_argument("--members", type=int, help="in place of each recipe's")
    arguments = parser.parse_args()
    logging.basicConfig(format="%(message)s")
    logging.getLogger("vedette").setLevel(logging.INFO)
    arguments.work.mkdir(parents=True, exist_ok=True)
    results = {}
    for name in arguments.names or PROTOCOLS:
        recipe = PROTOCOLS[name].recipe
        recipe = replace(recipe, members=replace(recipe.members, count=arguments.members or recipe.members.count))
        path = arguments.work / f"{name}.{weights.fingerprint(recipe)[:8]}.json"
        if not path.exists():
            result = run(name, recipe, arguments.data, arguments.work)
            write_atomically(path, msgspec.json.format(msgspec.json.encode(result)))
        results[name] = json.loads(path.read_bytes())
    print(tables.markdown(results))


if __name__ == "__main__":
    main()
