"""Checks `weft embed` on published models against their own libraries, and runs' encoders in timm.

Usage: published.py WEFT [FOLDER]. It downloads 640 MB, unless FOLDER has a folder for each model,
such as dinov2-small. `tools/test --long pretrained` runs it.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import timm
import torch
import transformers
from huggingface_hub import hf_hub_download
from PIL import Image
from skimage import data

WEFT = str(Path(sys.argv[1]).resolve())
LOCAL = Path(sys.argv[2]).resolve() if len(sys.argv) > 2 else None
LEAST_COSINE = 0.999
TOLERANCE = 1e-4  # of the features' length, for the same pixels


def weft(words):
    subprocess.run([WEFT, *words.split()], check=True, stdout=subprocess.DEVNULL)


def folder_of(name):
    if LOCAL:
        return LOCAL / name.split("/")[1]
    if not name.startswith("timm/"):
        hf_hub_download(name, "preprocessor_config.json")
    hf_hub_download(name, "config.json")
    return Path(hf_hub_download(name, "model.safetensors")).parent


def write_photos():
    """Both orientations and formats, a greyscale photo, a tiny one, and one as large as a phone's."""
    Path("photos").mkdir()
    for name in ["astronaut", "chelsea", "coffee", "rocket"]:
        image = Image.fromarray(getattr(data, name)())
        image.save(f"photos/{name}.jpg", quality=90)
        image.transpose(Image.Transpose.ROTATE_90).save(f"photos/{name}.png")
    Image.fromarray(data.camera()).save("photos/grey.jpg")
    Image.fromarray(data.chelsea()).resize((45, 32)).save("photos/tiny.jpg")
    Image.fromarray(np.tile(data.coffee(), (2, 2, 1))).resize((4032, 3024)).save("photos/large.jpg")


def in_timm(folder):
    """The library's preprocessing, and its model for the features."""
    model = timm.create_model(f"local-dir:{folder}", pretrained=True, num_classes=0).eval()
    return timm.data.create_transform(**timm.data.resolve_model_data_config(model)), model


def in_transformers(folder):
    processor = transformers.AutoImageProcessor.from_pretrained(folder)
    model = transformers.AutoModel.from_pretrained(folder)

    def features(x):
        found = model(x)
        is_resnet = model.config.model_type == "resnet"
        return found.pooler_output.flatten(1) if is_resnet else found.last_hidden_state[:, 0]

    return lambda image: processor(image, return_tensors="pt").pixel_values[0], features


def agrees_on_photos(label, folder, prepare, features):
    weft(f"embed --weights {folder} --data photos --out rows.npy")
    paths = Path("rows.paths.txt").read_text().splitlines()
    assert len(paths) == 11
    theirs = features(torch.stack([prepare(Image.open(path).convert("RGB")) for path in paths]))
    cosines = torch.cosine_similarity(torch.from_numpy(np.load("rows.npy")), theirs)
    print(f"{label}: the least cosine is {cosines.min():.5f}, for {paths[cosines.argmin()]}")
    return cosines.min() >= LEAST_COSINE


def loads_in_timm(flags):
    weft(f"train --data photos --steps 2 --batch 4 --no-report --overwrite --out run {flags}")
    model = timm.create_model("local-dir:run", pretrained=True).eval()
    config = timm.data.resolve_model_data_config(model)
    pixels = torch.randint(256, (3, *config["input_size"]), dtype=torch.uint8)
    np.save("pixels.npy", pixels.numpy())
    weft("embed --weights run --data pixels.npy --crop-fraction 1 --out rows.npy")
    mean, std = (torch.tensor(config[key]).view(-1, 1, 1) for key in ["mean", "std"])
    theirs = model((pixels / 255 - mean) / std)
    error = ((torch.from_numpy(np.load("rows.npy")) - theirs).norm() / theirs.norm()).item()
    print(f"a run with {flags} in timm: the features differ by {error:.1e}")
    return agrees_on_photos("  on photos", "run", *in_timm("run")) and error < TOLERANCE


def main():
    torch.manual_seed(0)
    write_photos()
    results = []
    for name in [
        "facebook/dinov2-small",
        "microsoft/resnet-50",
        "google/vit-base-patch16-224",
        "timm/resnet50.a1_in1k",
    ]:
        folder = folder_of(name)
        library = in_timm if name.startswith("timm/") else in_transformers
        results.append(agrees_on_photos(name, folder, *library(folder)))

    registers = "--set vit_swiglu=1 --set vit_registers=2 --set vit_layer_scale=0.5"
    for flags in [
        "--size 64 --model resnet18",
        "--size 32 --model vit_mini",
        f"--size 32 --model vit_mini {registers}",
        f"--size 98 --init {folder_of('facebook/dinov2-small')}",
        f"--size 96 --init {folder_of('timm/resnet50.a1_in1k')}",
    ]:
        results.append(loads_in_timm(flags))
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        os.chdir(folder)
        main()
