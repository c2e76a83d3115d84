"""Checks that other tools read what a run writes, and that `weft embed` computes what they do.

Usage: outputs.py WEFT. It downloads 45 MB; `tools/test --long outputs` runs it.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import timm
import torch
import torchvision
from huggingface_hub import hf_hub_download
from PIL import Image
from safetensors.torch import load_file, save_file
from skimage import data
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torchvision import transforms
from torchvision.transforms.functional import normalize, pil_to_tensor

WEFT = str(Path(sys.argv[1]).resolve())
# A resized pixel that lies about halfway between two levels may round either way.
TOLERANCE = 0.01
MANUAL = Path(__file__).resolve().parents[3] / "docs/runs.md"


def weft(words):
    subprocess.run([WEFT, *words.split()], check=True, stdout=subprocess.DEVNULL)


def check_embeddings(label, flags, model, size):
    weft(f"embed --data photos --out rows.npy {flags}")
    paths = Path("rows.paths.txt").read_text().splitlines()
    assert paths == sorted(str(path) for path in Path("photos").iterdir())
    resize = transforms.Compose([transforms.Resize(size), transforms.CenterCrop(size)])

    def rows(prepare):
        pixels = torch.stack([prepare(Image.open(path)) for path in paths]) / 255
        return model.eval()(normalize(pixels, [0.485, 0.456, 0.406], [0.229, 0.224, 0.225])).numpy()

    def gap(a, b):
        return (np.linalg.norm(a - b, axis=1) / np.linalg.norm(b, axis=1)).max()

    ours = np.load("rows.npy")
    theirs = rows(lambda image: resize(pil_to_tensor(image).float()).round())
    # Pillow also rounds between its two passes.
    pillows = rows(lambda image: pil_to_tensor(resize(image)))
    print(
        f"{label}: rows differ by up to {gap(ours, theirs):.1e} of their length; "
        f"with Pillow's resizing, torchvision's own differ by {gap(pillows, theirs):.1e}",
        flush=True,
    )
    assert ours.dtype == np.float32 and gap(ours, theirs) < TOLERANCE


def check_events():
    lines = [json.loads(line) for line in Path("run/metrics.jsonl").read_text().splitlines()]
    events = EventAccumulator("run", purge_orphaned_data=False).Reload()
    for key in ["loss", "lr", "grad_norm", "spread"]:
        expected = [(line["step"], np.float32(line[key])) for line in lines if key in line]
        assert [(event.step, event.value) for event in events.Scalars(key)] == expected
    print(f"TensorBoard reads {len(lines)} steps of a resumed run, each once", flush=True)


def check_manual():
    snippet = MANUAL.read_text().split("```python\n")[1].split("```")[0]
    Path("photo.jpg").write_bytes(Path("photos/astronaut.jpg").read_bytes())
    found = {}
    exec(snippet, found)
    weft("embed --weights run --data photo.jpg --out photo.npy")
    cosine = torch.cosine_similarity(found["embedding"], torch.from_numpy(np.load("photo.npy")))
    print(f"the manual's Python has cosine {cosine.item():.5f} with weft embed", flush=True)
    assert cosine.item() > 0.999


def main():
    Path("photos").mkdir()
    for name in ["astronaut", "chelsea", "coffee", "rocket"]:
        image = Image.fromarray(getattr(data, name)())
        image.save(f"photos/{name}.jpg", quality=90)
        image.transpose(Image.Transpose.ROTATE_90).save(f"photos/{name}.png")

    flags = "--model resnet18 --size 64 --batch 8 --steps 12 --checkpoint-every 5"
    weft(f"train --data photos --out run {flags}")
    subprocess.run("rm -r run/checkpoints/*12 run/summary.json", shell=True, check=True)
    weft("train --resume --out run")
    check_events()

    model = torchvision.models.resnet18()
    model.fc = torch.nn.Identity()
    model.load_state_dict(load_file("run/encoder.safetensors"), strict=True)
    check_embeddings("a run's encoder in torchvision", "--weights run", model, 64)

    check_manual()

    name = "timm/resnet18.a1_in1k"
    # Without its config.json, the file gets the default preprocessing.
    Path("bare.safetensors").symlink_to(hf_hub_download(name, "model.safetensors"))
    flags = "--model resnet18 --weights bare.safetensors"
    model = timm.create_model(f"hf-hub:{name}", pretrained=True, num_classes=0)
    check_embeddings(name, flags, model, 224)

    torch.manual_seed(0)
    model = timm.create_model("vit_tiny_patch16_224", dynamic_img_size=True)
    torch.nn.init.normal_(model.pos_embed)
    save_file(model.state_dict(), "vit.safetensors")
    model.reset_classifier(0)
    flags = "--model vit_tiny --weights vit.safetensors --size 96"
    check_embeddings("timm's ViT at another size", flags, model, 96)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        os.chdir(folder)
        main()
