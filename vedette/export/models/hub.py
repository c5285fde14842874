"""Models that timm and Hugging Face's transformers publish: by their hub names, or from a folder."""

import json
import logging
import os
import re
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path
from types import ModuleType
from typing import Any, Literal

import huggingface_hub
from huggingface_hub import constants as hub_constants
from huggingface_hub import errors as hub_errors
from torch import nn

from vedette.errors import InputError
from vedette.export.models import preprocessing
from vedette.export.models.labels import from_structure
from vedette.export.models.preprocessing import Preprocessing

hub_constants.HF_HUB_DISABLE_TELEMETRY = True

log = logging.getLogger(__name__)

_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_WEIGHTS = "model*.safetensors"
_WANTED = ("config.json", "preprocessor_config.json", "README.md", "model.safetensors*", "model-*-of-*.safetensors")
_ANSWER_TIMEOUT_S = 5


class HubUnreachableError(InputError):
    """The model is not cached, and the hub does not answer or does not let this machine in."""


@dataclass(frozen=True)
class Published:
    name: str
    folder: Path
    library: Literal["timm", "transformers"]
    licence: str
    weight_bytes: int
    preprocessing: Preprocessing
    labels: list[str] | None
    """None for a backbone, and for a classifier that does not name its classes."""
    has_classifier: bool

    def create(self, classifier: bool = False, **options: Any) -> nn.Module:
        """In eval mode and float32. `options` go to timm's `create_model`, or to transformers' `from_pretrained`.

        `classifier` asks transformers for `AutoModelForImageClassification` in place of `AutoModel`.
        """
        if classifier and not self.has_classifier:
            raise InputError("it is a backbone, with no classifier; train on it with `vedette train --backbone`")
        try:
            if self.library == "timm":
                import timm

                return timm.create_model(f"local-dir:{self.folder}", pretrained=True, **options).eval()
            auto = getattr(_transformers(), "AutoModelForImageClassification" if classifier else "AutoModel")
            safely = {"use_safetensors": True, "trust_remote_code": False, "local_files_only": True}
            options.setdefault("attn_implementation", "eager")  # the fused kind exports with masks that do nothing
            return auto.from_pretrained(self.folder, **safely, **options).float().eval()
        except InputError:
            raise
        except Exception as error:  # both libraries raise many kinds for a model that they cannot make
            raise InputError(f"{self.library} cannot load {self.name}: {error}") from error


def fetch(name: str | os.PathLike[str]) -> Published:
    """A folder is read where it is. A hub name is downloaded to Hugging Face's cache, which also serves offline."""
    name = os.fspath(name)
    if Path(name).is_dir():
        return _read(name, Path(name).resolve())
    if not _HUB_NAME.fullmatch(name):
        raise InputError(f"{name} is no folder, nor a hub name such as timm/resnet18.a1_in1k")
    try:
        return _read(name, _download(name))
    except HubUnreachableError:
        config = huggingface_hub.try_to_load_from_cache(name, "config.json")
        if isinstance(config, str) and any(Path(config).parent.glob(_WEIGHTS)):
            return _read(name, Path(config).parent)
        raise


def _download(name: str) -> Path:
    try:
        info = huggingface_hub.model_info(name, timeout=_ANSWER_TIMEOUT_S)
        files = [each.rfilename for each in info.siblings or [] if any(fnmatch(each.rfilename, w) for w in _WANTED)]
        weights = [file for file in files if fnmatch(file, _WEIGHTS)]
        if weights and "config.json" in files:
            if missing := [file for file in weights if not _is_cached(name, file, info.sha)]:
                urls = (huggingface_hub.hf_hub_url(name, file) for file in missing)
                megabytes = sum(huggingface_hub.get_hf_file_metadata(url).size or 0 for url in urls) / 1e6
                licence = _licence(info.card_data)
                log.info("Downloading %s from Hugging Face: %.0f MB, licence %s", name, megabytes, licence)
            paths = [huggingface_hub.hf_hub_download(name, file) for file in files]
            return Path(paths[0]).parent
    except hub_errors.GatedRepoError as error:
        raise InputError(f"{name} is gated; accept its terms on Hugging Face, then run `hf auth login`") from error
    except (hub_errors.RepositoryNotFoundError, hub_errors.HFValidationError) as error:
        raise InputError(f"{name} is no folder, and Hugging Face has no public model of that name") from error
    except Exception as error:  # the HTTP library, and so its errors, differ between the hub client's versions
        cause = " ".join(str(error).split())[:200]
        raise HubUnreachableError(
            f"{name} is not cached and cannot be downloaded ({cause}); copy its folder here, and name that"
        ) from error
    raise InputError(f"{name} has no config.json and model.safetensors; expected a model of timm or transformers")


def _is_cached(name: str, file: str, revision: str | None) -> bool:
    return isinstance(huggingface_hub.try_to_load_from_cache(name, file, revision=revision), str)


def _licence(card: Any) -> str:
    return str((card and (card.get("license_name") or card.get("license"))) or "not stated")


def _read(name: str, folder: Path) -> Published:
    weight_bytes = sum(file.stat().st_size for file in folder.glob(_WEIGHTS))
    if not weight_bytes or not (folder / "config.json").is_file():
        raise InputError(
            f"{name} has no config.json and model.safetensors; expected a model of timm or transformers."
            " Weights in other formats can run code, and are not read"
        )
    try:
        card = huggingface_hub.metadata_load(folder / "README.md") if (folder / "README.md").is_file() else None
        config = json.loads((folder / "config.json").read_bytes())
        described = (_timm_model if "architecture" in config else _transformers_model)(folder, config)
    except InputError as error:
        raise InputError(f"{name}: {error}") from error
    except Exception as error:  # of JSON, YAML, or a setting that is missing or of the wrong type
        raise InputError(f"{name}: its settings cannot be read: {error!r}") from error
    return Published(name, folder, licence=_licence(card), weight_bytes=weight_bytes, **described)


def _timm_model(folder: Path, config: dict[str, Any]) -> dict[str, Any]:
    from timm.data import ImageNetInfo, infer_imagenet_subset

    if not (folder / "model.safetensors").is_file():  # or timm would look for a pickle
        raise InputError("it has no model.safetensors")
    settings = config.get("pretrained_cfg", config)  # older files have one level
    count = config.get("num_classes", settings.get("num_classes"))
    labels = config.get("label_names") or settings.get("label_names") or settings.get("labels")
    if not labels and (subset := infer_imagenet_subset({"num_classes": count})):
        imagenet = ImageNetInfo(subset)
        labels = [imagenet.index_to_description(index) for index in range(count)]
    return {
        "library": "timm",
        "preprocessing": preprocessing.of_timm(settings),
        "labels": from_structure(labels) if labels else None,
        "has_classifier": count != 0,
    }


def _transformers_model(folder: Path, config: dict[str, Any]) -> dict[str, Any]:
    transformers = _transformers()
    if config.get("model_type") not in transformers.CONFIG_MAPPING:
        raise InputError("transformers does not know its type, and code that comes with a model is never run")
    if not (folder / "preprocessor_config.json").is_file():
        raise InputError("it has no preprocessor_config.json; save its image processor beside it")
    processor = transformers.AutoImageProcessor.from_pretrained(folder, trust_remote_code=False, local_files_only=True)
    has_classifier = any("ForImageClassification" in each for each in config.get("architectures") or [])
    return {
        "library": "transformers",
        "preprocessing": preprocessing.of_processor(processor),
        "labels": from_structure(config["id2label"]) if has_classifier and config.get("id2label") else None,
        "has_classifier": has_classifier,
    }


def _transformers() -> ModuleType:
    try:
        import transformers
    except ModuleNotFoundError as error:
        raise InputError(
            'it needs transformers; in Vedette\'s source folder, run: pip install ".[transformers]"'
        ) from error
    transformers.logging.disable_progress_bar()
    return transformers
