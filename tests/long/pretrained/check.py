"""Checks published weights in weft, and weft's ResNets in torchvision, by their logits.

Usage: check.py LOGITS_PROGRAM. It downloads 400 MB; `tools/test --long pretrained` runs it.
"""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import timm
import torch
import torchvision
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file, save_file
from transformers import ViTForImageClassification

TOLERANCE = 1e-4  # absolute, on logits of about 10
VIT_NAMES = [
    (r"^vit\.", ""),
    (r"embeddings\.cls_token", "cls_token"),
    (r"embeddings\.position_embeddings", "pos_embed"),
    (r"embeddings\.patch_embeddings\.projection", "patch_embed.proj"),
    (r"encoder\.layer", "blocks"),
    (r"layernorm_before", "norm1"),
    (r"layernorm_after", "norm2"),
    (r"attention\.output\.dense", "attn.proj"),
    (r"intermediate\.dense", "mlp.fc1"),
    (r"output\.dense", "mlp.fc2"),
    (r"^layernorm", "norm"),
    (r"^classifier", "head"),
]


def in_timms_layout(weights):
    """A ViT's weights from the names of `transformers`, with queries, keys and values joined."""
    renamed = {}
    for name, value in weights.items():
        if ".query." in name:
            parts = [weights[name.replace("query", part)] for part in ["query", "key", "value"]]
            name, value = name.replace("attention.attention.query", "attn.qkv"), torch.cat(parts)
        elif ".key." in name or ".value." in name:
            continue
        for pattern, replacement in VIT_NAMES:
            name = re.sub(pattern, replacement, name)
        renamed[name] = value
    return renamed


def in_weft(model, images, given=None):
    """The logits, and the weights that weft saves."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        np.save(folder / "images.npy", images.numpy())
        if isinstance(given, dict):
            save_file(given, folder / "given.safetensors")
        elif given:
            (folder / "given.safetensors").symlink_to(given)
        subprocess.run([sys.argv[1], model, folder], check=True)
        saved = load_file(folder / "saved.safetensors")
        return torch.from_numpy(np.load(folder / "logits.npy")), saved


def agree(label, ours, theirs):
    difference = (ours - theirs).abs().max().item()
    print(f"{label}: logits up to {theirs.abs().max():.1f} differ by {difference:.1e}", flush=True)
    return difference < TOLERANCE


def main():
    torch.manual_seed(0)
    images = torch.nn.functional.interpolate(torch.randn(4, 3, 28, 28), 224, mode="bicubic")
    results = []

    name = "timm/resnet18.a1_in1k"
    ours, _ = in_weft("resnet18", images, hf_hub_download(name, "model.safetensors"))
    theirs = timm.create_model(f"hf-hub:{name}", pretrained=True).eval()(images)
    results.append(agree(name, ours, theirs))

    name = "google/vit-base-patch16-224"
    weights = in_timms_layout(load_file(hf_hub_download(name, "model.safetensors")))
    ours, _ = in_weft("vit_base", images, weights)
    results.append(
        agree(name, ours, ViTForImageClassification.from_pretrained(name)(images).logits)
    )

    for name in ["resnet18", "resnet34", "resnet50"]:
        ours, saved = in_weft(name, images)
        model = torchvision.models.get_model(name).eval()
        model.load_state_dict(saved, strict=True)
        results.append(agree(f"weft's {name} in torchvision", ours, model(images)))
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    with torch.no_grad():
        main()
