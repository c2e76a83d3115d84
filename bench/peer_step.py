"""The quick start's training step in well-tuned PyTorch, as the benchmark's peer.

It augments whole batches as tensors, stays channels-last, flattens in memory order and uses fused
AdamW. On a GPU it also keeps the data there, lets cuDNN time its algorithms, takes TF32, and reads
only the last loss of a block.
"""

import gzip
import math
import os
from collections.abc import Iterator
from pathlib import Path

import torch
from peer_ranks import Gathered, replicated
from peer_workload import Check, Function, Setting, Tensors, Workload, with_gradients
from torch import Tensor, nn
from torch.nn import functional

DATASETS = Path(os.environ.get("WEFT_DATASETS") or "/usr/share/datasets")
IMAGES = DATASETS / "fashion-mnist/train-images-idx3-ubyte.gz"
BATCH = 128
SIDE = 28
STEPS = 12 * 468


class FlattenInMemoryOrder(nn.Module):
    """Flattens a channels-last activation without a copy, forward or backward."""

    def forward(self, x: Tensor) -> Tensor:
        return x.permute(0, 2, 3, 1).flatten(1)


def make_model() -> nn.Module:
    layers: list[nn.Module] = []
    for narrow, wide in [(1, 32), (32, 64), (64, 128)]:
        layers += [nn.Conv2d(narrow, wide, 3, 2, 1, bias=False), nn.BatchNorm2d(wide)]
        layers.append(nn.ReLU(inplace=True))
    layers.append(FlattenInMemoryOrder())
    for narrow, wide in [(2048, 256), (256, 512)]:
        layers += [nn.Linear(narrow, wide, bias=False), nn.BatchNorm1d(wide), nn.ReLU(inplace=True)]
    model = nn.Sequential(*layers, nn.Linear(512, 256, bias=False))
    return model.to(memory_format=torch.channels_last)


def augment(images: Tensor) -> Tensor:
    """One view of each of the u8 images [n, 1, 28, 28]."""
    n, device = len(images), images.device

    def uniform(low: float, high: float, *draws: int) -> Tensor:
        return torch.empty(n, *draws, device=device).uniform_(low, high)

    def box(areas: tuple[float, float], widest: float) -> tuple[Tensor, Tensor]:
        """The first of ten draws that fits in the image, or else the whole image."""
        area = uniform(*areas, 10)
        aspect = uniform(-math.log(widest), math.log(widest), 10).exp()
        sides = torch.stack([area * aspect, area / aspect]).sqrt()
        found, first = (sides <= 1).all(0).max(1)
        width, height = torch.where(found, sides[:, torch.arange(n, device=device), first], 1)
        return width, height

    width, height = box((0.85, 1), 4 / 3)
    theta = torch.zeros(n, 2, 3, device=device)
    theta[:, 0, 0] = torch.where(uniform(0, 1) < 0.5, -width, width)
    theta[:, 0, 2] = uniform(-1, 1) * (1 - width)
    theta[:, 1, 1] = height
    theta[:, 1, 2] = uniform(-1, 1) * (1 - height)
    grid = functional.affine_grid(theta, list(images.shape), align_corners=False)
    x = functional.grid_sample(images / 255, grid, padding_mode="border", align_corners=False)

    x.pow_(uniform(-0.7, 0.7).exp().view(n, 1, 1, 1))
    x.mul_(uniform(0.6, 1.4).view(n, 1, 1, 1)).clamp_(max=1)

    def span(extent: Tensor) -> Tensor:
        start = (uniform(0, 1) * (1 - extent))[:, None]
        centres = (torch.arange(SIDE, device=device) + 0.5) / SIDE
        return (centres >= start) & (centres < start + extent[:, None])

    width, height = box((0.05, 0.25), 2)
    x.masked_fill_(span(height)[:, None, :, None] & span(width)[:, None, None, :], 0)
    return x.sub_(0.2860).div_(0.3530).contiguous(memory_format=torch.channels_last)


def barlow_twins(a: Tensor, b: Tensor, weight: float = 0.025) -> Tensor:
    a, b = (functional.batch_norm(z, None, None, training=True) for z in (a, b))
    c = a.T @ b / len(a)
    diagonal = c.diagonal()
    return (diagonal - 1).square().sum() + weight * (c.square().sum() - diagonal.square().sum())


def captured(take_step: Function) -> Function:
    """The whole step as one CUDA graph."""
    fixed = torch.arange(BATCH, device="cuda")
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):  # so that plans and the optimizer's state exist beforehand
        for _ in range(3):
            take_step(fixed)
    torch.cuda.current_stream().wait_stream(side)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        loss = take_step(fixed)

    def replay(rows: Tensor) -> Tensor:
        fixed.copy_(rows)
        graph.replay()
        return loss

    return replay


def training_images() -> Tensor:
    pixels = bytearray(gzip.decompress(IMAGES.read_bytes())[16:])
    return torch.frombuffer(pixels, dtype=torch.uint8).view(-1, 1, SIDE, SIDE)


def make_optimizer(model: nn.Module, device: str, captures: bool) -> torch.optim.Optimizer:
    parameters = list(model.parameters())
    groups = [
        {"params": [p for p in parameters if p.dim() > 1], "weight_decay": 0.2},
        {"params": [p for p in parameters if p.dim() == 1], "weight_decay": 0.0},
    ]
    rate = torch.zeros((), device=device) if captures else 3e-4  # a graph reads it from the device
    return torch.optim.AdamW(groups, lr=rate, fused=True, capturable=captures)


def losses(objective: Function, model: nn.Module, setting: Setting) -> Iterator[Tensor]:
    """Trains forever, and yields each step's loss."""
    device = setting.device
    images = training_images().to(device)
    captures = setting.mode == "captured"
    optimizer = make_optimizer(model, device, captures)

    # On a GPU the augmentation is compiled too, so that it joins the model's CUDA graph.
    forward = setting.prepared(objective) if device == "cpu" else objective

    def loss_of(rows: Tensor) -> Tensor:
        views = augment(images[rows.repeat(2)])
        with setting.precision():
            return forward(views)

    whole = loss_of if device == "cpu" else setting.prepared(loss_of)

    def take_step(rows: Tensor) -> Tensor:
        optimizer.zero_grad()
        loss = whole(rows)
        loss.backward()
        optimizer.step()
        return loss.detach()

    run = captured(take_step) if captures else take_step
    step, warmup = 0, STEPS // 20
    while True:
        for rows in torch.randperm(len(images), device=device).split(BATCH)[: len(images) // BATCH]:
            cosine = (1 + math.cos(math.pi * (step - warmup) / (STEPS - warmup))) / 2
            lr = 6e-3 * ((step + 1) / warmup if step < warmup else cosine)
            for group in optimizer.param_groups:
                group["lr"] = group["lr"].fill_(lr) if captures else lr
            yield run(rows.chunk(setting.ranks)[setting.rank])
            step += 1


def comparison(model: nn.Module, objective: Function, setting: Setting) -> Check:
    """weft flattens an activation channel by channel, so one matrix has its columns reordered."""

    def check(given: Tensors) -> Tensors:
        for name in ("10.weight", "expected.10.weight"):
            given[name] = given[name].view(256, 128, 16).transpose(1, 2).flatten(1)
        views = given["views"].chunk(setting.ranks, 1)[setting.rank].flatten(0, 1)
        return with_gradients(dict(model.named_parameters()), lambda: objective(views), given)

    return check


def quick_start(setting: Setting) -> Workload:
    model = make_model().to(setting.device)
    network = replicated(model) if setting.ranks > 1 else model

    def objective(views: Tensor) -> Tensor:
        z = network(views).float()
        if setting.ranks > 1:
            z = Gathered.apply(z.unflatten(0, (2, -1))).flatten(0, 1)
        return barlow_twins(*z.chunk(2))

    training = losses(objective, model, setting)
    return Workload(lambda: next(training), comparison(model, objective, setting))
