"""Trains `small` with weft and with lightly's own pipeline, and compares kNN scores and times.

Run it as `tools/peers bench/lightly_scores.py DIR`, where DIR has CIFAR-10 as train/CLASS/ and
test/CLASS/. It fails if weft is more than 1.5 points behind. The heads, losses and transforms are
lightly's, and weft is given the same. The optimizer, the schedules and the batch norm statistics
that are recomputed after training are weft's, and PyTorch is given the same.
"""

import argparse
import copy
import json
import math
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import torch
from contenders import TUNED, WEFT
from lightly import loss, transforms
from lightly.data import LightlyDataset
from lightly.models import modules
from lightly.models.utils import deactivate_requires_grad, update_momentum
from lightly.transforms.utils import IMAGENET_NORMALIZE
from lightly.utils.benchmarking import knn_predict
from lightly.utils.scheduler import cosine_schedule
from peer_step import FlattenInMemoryOrder
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.utils.data import DataLoader
from torchvision.transforms.functional import normalize, pil_to_tensor

MOST_POINTS_BEHIND = 1.5
SIDE, BATCH, FEATURES = 32, 128, 256
WEIGHT_DECAY, WARMUP = 0.2, 0.05
CORES = len(os.sched_getaffinity(0))
ENVIRONMENT = TUNED | {"OMP_WAIT_POLICY": "passive"}  # the loader's workers need the cores
SEPARATE_VIEWS = True  # lightly gives each view a forward pass, and so batch statistics, of its own

Options = dict[str, float]

# weft's options for what lightly's heads and transforms do, and for the optimizer below.
HEAD: Options = {"hidden": 512, "head_bias": 0, "head_norm": 1, "head_gelu": 0, "head_std": 0}
VIEWS: Options = {"crop_min": 0.08, "crop_max": 1, "flip": 0.5, "jitter": 0.8, "grey": 0.2}
VIEWS |= dict.fromkeys(["blur", "second_blur", "solarize", "gamma", "brightness", "erase"], 0)
SIMCLR_VIEWS = VIEWS | {"jitter_brightness": 0.8, "jitter_contrast": 0.8, "jitter_saturation": 0.8}
SIMCLR_VIEWS |= {"jitter_hue": 0.2, "second_solarize": 0}
BYOL_VIEWS = VIEWS | {"jitter_brightness": 0.4, "jitter_contrast": 0.4, "jitter_saturation": 0.2}
BYOL_VIEWS |= {"jitter_hue": 0.1, "second_solarize": 0.2}
ADAMW: Options = {"beta2": 0.999, "decay_all": 0}


class Pipeline(NamedTuple):
    """A method in lightly. `after_step` takes the step's number and the number of steps."""

    network: nn.Module
    transform: object
    loss_of: Callable[[Tensor, Tensor], Tensor]
    after_step: Callable[[int, int], None] = lambda step, steps: None


class Method(NamedTuple):
    build: Callable[[nn.Module, Options], Pipeline]
    lr: float
    options: Options


class Split(NamedTuple):
    pixels: Tensor
    labels: Tensor


def byol_transform() -> object:
    """lightly's examples use it for Barlow Twins too."""
    return transforms.BYOLTransform(
        transforms.BYOLView1Transform(input_size=SIDE, gaussian_blur=0),
        transforms.BYOLView2Transform(input_size=SIDE, gaussian_blur=0),
    )


def simclr(encoder: nn.Module, options: Options) -> Pipeline:
    head = modules.SimCLRProjectionHead(FEATURES, options["hidden"], options["width"])
    network = nn.Sequential(encoder, head)
    criterion = loss.NTXentLoss(temperature=options["temperature"])
    transform = transforms.SimCLRTransform(input_size=SIDE, gaussian_blur=0)
    return Pipeline(network, transform, lambda a, b: criterion(network(a), network(b)))


def barlow(encoder: nn.Module, options: Options) -> Pipeline:
    head = modules.BarlowTwinsProjectionHead(FEATURES, options["hidden"], options["width"])
    network = nn.Sequential(encoder, head)
    criterion = loss.BarlowTwinsLoss(lambda_param=options["lambda"])
    return Pipeline(network, byol_transform(), lambda a, b: criterion(network(a), network(b)))


def byol(encoder: nn.Module, options: Options) -> Pipeline:
    width = options["width"]
    student = nn.Sequential(encoder, modules.BYOLProjectionHead(FEATURES, options["hidden"], width))
    network = nn.Sequential(student, modules.BYOLPredictionHead(width, options["predictor"], width))
    teacher = copy.deepcopy(student)
    deactivate_requires_grad(teacher)
    criterion = loss.NegativeCosineSimilarity()

    def loss_of(a: Tensor, b: Tensor) -> Tensor:
        return 4 + 2 * (criterion(network(a), teacher(b)) + criterion(network(b), teacher(a)))

    def follow(step: int, steps: int) -> None:
        # lightly's schedule ends at the last step that it is told of, and weft's one step later.
        momentum = cosine_schedule(step, steps + 1, options["momentum"], options["final_momentum"])
        update_momentum(student, teacher, momentum)

    return Pipeline(network, byol_transform(), loss_of, follow)


SIMCLR: Options = {"layers": 2, "width": 128, "output_bias": 0, "output_norm": 1}
SIMCLR |= {"output_affine": 1, "temperature": 0.2}
BARLOW: Options = {"layers": 3, "width": 256, "output_bias": 1, "output_norm": 0, "lambda": 0.025}
BYOL: Options = {"layers": 2, "width": 128, "output_bias": 1, "output_norm": 0, "predictor": 2048}
BYOL |= {"predictor_bias": 1, "momentum": 0.95, "final_momentum": 1, "save_teacher": 0}
METHODS = {
    "simclr": Method(simclr, 6e-3, HEAD | SIMCLR | SIMCLR_VIEWS | ADAMW),
    "barlow": Method(barlow, 6e-3, HEAD | BARLOW | BYOL_VIEWS | ADAMW),
    "byol": Method(byol, 1e-3, HEAD | BYOL | BYOL_VIEWS | ADAMW),
}


def small_encoder() -> nn.Module:
    """PyTorch's default initialisation is weft's too."""
    layers: list[nn.Module] = []
    for narrow, wide in [(3, 32), (32, 64), (64, 128)]:
        layers += [nn.Conv2d(narrow, wide, 3, 2, 1, bias=False), nn.BatchNorm2d(wide)]
        layers.append(nn.ReLU(inplace=True))
    layers += [FlattenInMemoryOrder(), nn.Linear(2048, FEATURES, bias=False)]
    layers += [nn.BatchNorm1d(FEATURES), nn.ReLU(inplace=True)]
    return nn.Sequential(*layers).to(memory_format=torch.channels_last)


def train_with_weft(name: str, given: argparse.Namespace) -> tuple[nn.Module, float]:
    """Returns the encoder, loaded into PyTorch, and the seconds that training took."""
    method = METHODS[name]
    flags = {"method": name, "model": "small", "norm": "batch", "data": given.data, "size": SIDE}
    flags |= {"epochs": given.epochs, "batch": BATCH, "seed": given.seed, "views": "photo"}
    flags |= {"optimizer": "adamw", "lr": method.lr, "weight-decay": WEIGHT_DECAY, "warmup": WARMUP}
    flags |= {"device": "cpu", "dtype": "f32"}
    for flag, key in [("mean", "mean"), ("deviation", "std")]:
        flags[flag] = ",".join(map(str, IMAGENET_NORMALIZE[key]))
    options = method.options | ({"separate_views": 1} if SEPARATE_VIEWS else {})
    with tempfile.TemporaryDirectory() as folder:
        run = Path(folder) / "run"
        command = [given.weft, "train", "--no-eval", "--no-report", "--out", run]
        command += [f"--{flag}={value}" for flag, value in flags.items()]
        command += [f"--set={option}={value}" for option, value in options.items()]
        plain = {key: value for key, value in os.environ.items() if key not in ENVIRONMENT}
        if subprocess.run(command, stdout=sys.stderr, env=plain).returncode != 0:
            sys.exit(f"weft train failed for {name}")
        state = load_file(run / "encoder.safetensors")
        # weft flattens an activation channel by channel.
        state["10.weight"] = state["10.weight"].view(FEATURES, 128, 16).transpose(1, 2).flatten(1)
        encoder = small_encoder()
        encoder.load_state_dict(state)
        return encoder, json.loads((run / "summary.json").read_text())["train_seconds"]


def lr_factor(step: int, steps: int) -> float:
    warmup = int(WARMUP * steps)
    if step < warmup:
        return (step + 1) / warmup
    return (1 + math.cos(math.pi * (step - warmup) / (steps - warmup))) / 2


def train_with_lightly(name: str, given: argparse.Namespace) -> tuple[nn.Module, float]:
    """Returns the encoder, and the seconds that training took.

    Augmenting a batch costs more than the network's step. So each core gets a worker, and the
    network gets half as many threads, since more would only wait for a busy core.
    """
    method = METHODS[name]
    torch.manual_seed(given.seed)
    torch.set_num_threads(max(CORES // 2, 1))
    encoder = small_encoder()
    pipeline = method.build(encoder, method.options)
    images = LightlyDataset(str(given.data / "train"), transform=pipeline.transform)
    loader = DataLoader(
        images, BATCH, shuffle=True, drop_last=True, num_workers=CORES, persistent_workers=True
    )
    parameters = list(pipeline.network.parameters())
    groups = [
        {"params": [p for p in parameters if p.dim() > 1], "weight_decay": WEIGHT_DECAY},
        {"params": [p for p in parameters if p.dim() == 1], "weight_decay": 0.0},
    ]
    optimizer = torch.optim.AdamW(groups, method.lr, (0.9, method.options["beta2"]), fused=True)
    steps = given.epochs * len(loader)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: lr_factor(step, steps))

    start = time.perf_counter()
    for epoch in range(given.epochs):
        for step, (views, _, _) in enumerate(loader, epoch * len(loader)):
            a, b = (view.contiguous(memory_format=torch.channels_last) for view in views)
            optimizer.zero_grad()
            value = pipeline.loss_of(a, b)
            value.backward()
            optimizer.step()
            schedule.step()
            pipeline.after_step(step, steps)
        print(f"lightly's {name}: epoch {epoch + 1}, loss {value.item():.3f}", file=sys.stderr)
    seconds = time.perf_counter() - start
    torch.set_num_threads(CORES)
    return encoder, seconds


def read_split(folder: Path) -> Split:
    images, labels, _ = zip(*LightlyDataset(str(folder), transform=pil_to_tensor), strict=True)
    if any(image.shape != (3, SIDE, SIDE) for image in images):
        sys.exit(f"{folder} has images of another size than {SIDE} by {SIDE}; give CIFAR-10")
    return Split(torch.stack(images), torch.tensor(labels))


def inputs(pixels: Tensor) -> Tensor:
    x = normalize(pixels / 255, **IMAGENET_NORMALIZE)
    return x.contiguous(memory_format=torch.channels_last)


def recompute_statistics(encoder: nn.Module, train: Split) -> None:
    """On 10,000 unaugmented images, as weft does before it saves an encoder."""
    sample = train.pixels[torch.randperm(len(train.pixels))[:10_000]]
    torch.optim.swa_utils.update_bn(map(inputs, sample.split(250)), encoder)


def knn_score(encoder: nn.Module, train: Split, test: Split) -> float:
    """The accuracy in percent, with weft's k and temperature."""

    def embed(split: Split) -> Tensor:
        features = torch.cat([encoder(inputs(batch)) for batch in split.pixels.split(250)])
        return nn.functional.normalize(features)

    encoder.eval()
    with torch.no_grad():
        bank, queries = embed(train).T, embed(test).split(500)
    classes = int(train.labels.max()) + 1
    ranked = [knn_predict(some, bank, train.labels, classes, 20, 0.07) for some in queries]
    return 100 * int((torch.cat(ranked)[:, 0] == test.labels).sum()) / len(test.labels)


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, metavar="DIR")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--methods", nargs="+", choices=list(METHODS), default=list(METHODS))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--weft", type=Path, default=WEFT)
    given = parser.parse_args()
    if not all((given.data / split).is_dir() for split in ("train", "test")):
        parser.error(f"{given.data} needs the folders train and test, with a folder for each class")
    if not given.weft.is_file():
        parser.error(f"{given.weft} is missing; run tools/build, or give --weft")
    given.weft = given.weft.resolve()
    return given


def minutes(seconds: float) -> str:
    return "{}:{:02}".format(*divmod(round(seconds), 60))


def main() -> None:
    given = arguments()
    train, test = (read_split(given.data / split) for split in ("train", "test"))
    print("| Method | weft's kNN, % | lightly's | Difference | weft's training, m:ss | lightly's |")
    print("|---|--:|--:|--:|--:|--:|", flush=True)
    behind = []
    for name in given.methods:
        ours, our_seconds = train_with_weft(name, given)
        theirs, their_seconds = train_with_lightly(name, given)
        recompute_statistics(theirs, train)
        our_score, their_score = (knn_score(encoder, train, test) for encoder in (ours, theirs))
        difference = round(our_score - their_score, 2)
        scores = f"{our_score:.2f} | {their_score:.2f} | {difference:+.2f}"
        times = f"{minutes(our_seconds)} | {minutes(their_seconds)}"
        print(f"| `{name}` | {scores} | {times} |", flush=True)
        if difference < -MOST_POINTS_BEHIND:
            behind.append(name)
    if behind:
        sys.exit(f"weft is more than {MOST_POINTS_BEHIND} points behind with {', '.join(behind)}")


if __name__ == "__main__":
    if not ENVIRONMENT.items() <= os.environ.items():  # it is read only when a process starts
        os.execve(sys.executable, sys.orig_argv, os.environ | ENVIRONMENT)
    main()
