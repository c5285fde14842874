"""Tiny models with random weights, saved as their libraries publish them."""

import timm
import torch
from timm.models._hub import save_for_hf

LABELS = ["cat", "dog", "hen"]


def save_timm(folder, **preprocessing):
    torch.manual_seed(0)
    model = timm.create_model("test_resnet", num_classes=3).eval()
    model.pretrained_cfg |= {"input_size": (3, 32, 32), **preprocessing}
    folder.mkdir(parents=True)
    save_for_hf(model, folder, model_config={"label_names": LABELS}, safe_serialization=True)
    (folder / "README.md").write_text("---\nlicense: mit\n---\n")
    return model


def save_transformers(folder, processor):
    import transformers

    torch.manual_seed(0)
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
    config = transformers.ViTConfig(
        **sizes, image_size=32, patch_size=8, initializer_range=0.3, id2label=dict(enumerate(LABELS))
    )
    model = transformers.ViTForImageClassification(config).eval()
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return model
