"""Whole models of `bench/models.cpp` in well-tuned PyTorch: channels-last, with fused AdamW."""

import copy
import itertools
import os

import torch
from peer_workload import Function, Setting, Tensors, Workload, step_of, with_gradients
from torch import Tensor, nn
from torch.nn import functional


class Lars:
    """weft's LARS, which PyTorch lacks, in multi-tensor calls. It adapts no bias and no norm."""

    def __init__(self, model: nn.Module) -> None:
        self.weights = sorted(model.parameters(), key=lambda weight: weight.dim() == 1)
        self.adapted = sum(weight.dim() > 1 for weight in self.weights)
        self.velocities = [torch.zeros_like(weight) for weight in self.weights]

    def step(self, lr: float = 0.01, decay: float = 1e-6, trust: float = 0.02) -> None:
        with torch.no_grad():
            steps = [weight.grad for weight in self.weights]
            weights, gradients = self.weights[: self.adapted], steps[: self.adapted]
            sizes, slopes = (torch.stack(torch._foreach_norm(x)) for x in (weights, gradients))
            ratios = trust * sizes / (slopes + decay * sizes)
            ratios = torch.where((sizes > 0) & (slopes > 0), ratios, 1)
            torch._foreach_add_(gradients, weights, alpha=decay)
            torch._foreach_mul_(gradients, ratios.unbind())
            torch._foreach_mul_(self.velocities, 0.9)
            torch._foreach_add_(self.velocities, steps, alpha=lr)
            torch._foreach_sub_(self.weights, self.velocities)


def model_named(name: str) -> tuple[nn.Module, int, int]:
    """Returns the model, its image size and its number of classes."""
    if name.startswith("vit"):
        import timm

        side, patch, classes = (32, 4, 10) if name == "vit_tiny" else (224, 16, 1000)
        sizes = {"img_size": side, "patch_size": patch, "num_classes": classes}
        return timm.create_model(f"{name}_patch16_224", **sizes), side, classes
    import torchvision

    if name == "resnet50":
        return torchvision.models.resnet50(), 224, 1000
    if name.startswith("resnet18-"):
        return torchvision.models.resnet18(), int(name.removeprefix("resnet18-")), 1000
    model = torchvision.models.resnet18(num_classes=10)
    model.conv1 = nn.Conv2d(3, 64, 3, padding=1, bias=False)
    model.maxpool = nn.Identity()
    return model, 32, 10


def training(model: nn.Module, x: Tensor, labels: Tensor, task: str, setting: Setting) -> Workload:
    parameters = dict(model.named_parameters())
    optimizer = (
        Lars(model) if task == "lars" else torch.optim.AdamW(model.parameters(), 1e-5, fused=True)
    )

    def loss_of(images: Tensor, labels: Tensor) -> Tensor:
        return functional.cross_entropy(model(images), labels)

    def check(given: Tensors) -> Tensors:
        inputs = given["images"], given["labels"]
        results = with_gradients(parameters, lambda: loss_of(*inputs), given)
        if task != "lars":
            return results
        optimizer.step()
        return results | {name: w.detach() - given[name] for name, w in parameters.items()}

    return Workload(step_of(parameters, lambda: loss_of(x, labels), setting, optimizer.step), check)


def in_onnx_runtime(model: nn.Module, images: Tensor) -> Function:
    """With all its graph optimisations, which are the default."""
    import onnxruntime

    images = images.contiguous()
    program = torch.onnx.export(
        model.to(memory_format=torch.contiguous_format), (images,), verbose=False
    )
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(program.model_proto.SerializeToString(), options)
    feed = {session.get_inputs()[0].name: images.numpy()}
    return lambda: torch.from_numpy(session.run(None, feed)[0])


def inference(model: nn.Module, images: Tensor, setting: Setting) -> Workload:
    """Compiling freezes the weights, which folds the batch norms and packs the filters."""
    dtype = torch.bfloat16 if setting.bf16 else torch.float32
    served = copy.deepcopy(model.eval()).to(dtype)
    inputs = images.to(dtype)
    forward = setting.prepared(lambda: served(inputs), freezing=True)
    if setting.mode == "onnx":
        forward = in_onnx_runtime(served, inputs)

    def check(given: Tensors) -> Tensors:
        model.load_state_dict({name: given[name] for name in model.state_dict()})
        return {"logits": model(given["images"])}

    return Workload(torch.no_grad()(forward), torch.no_grad()(check))


def classifier(name: str, task: str, batch: int, setting: Setting) -> Workload:
    model, side, classes = model_named(name)
    model.to(setting.device, memory_format=torch.channels_last)
    images = torch.randn(batch, side, side, 3, device=setting.device).permute(0, 3, 1, 2)
    if task == "inference":
        return inference(model, images, setting)
    labels = torch.randint(classes, [batch], device=setting.device)
    return training(model, images, labels, task, setting)


def simclr(batch: int, setting: Setting) -> Workload:
    """Workers decode and augment with Pillow, and the views travel as pinned bytes."""
    import torchvision
    from peer_loader import MEAN, STD, Photos

    encoder = torchvision.models.resnet50()
    encoder.fc = nn.Identity()
    head = [nn.Linear(2048, 2048, bias=False), nn.BatchNorm1d(2048), nn.ReLU(inplace=True)]
    model = nn.Sequential(encoder, *head, nn.Linear(2048, 128, bias=False))
    model.to(setting.device, memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)
    photos = Photos("photo", "batched")
    # One endless epoch, so that the workers never start again.
    order = (n for _ in itertools.count() for n in torch.randperm(len(photos)).tolist())
    batches = iter(
        torch.utils.data.DataLoader(
            photos,
            batch,
            sampler=order,
            num_workers=len(os.sched_getaffinity(0)),
            pin_memory=setting.device == "cuda",
            multiprocessing_context="fork",
        )
    )

    def objective(views: Tensor) -> Tensor:
        z = functional.normalize(model(views).float())
        rows = torch.arange(len(z), device=z.device)
        with torch.autocast(setting.device, enabled=False):
            scores = (z @ z.T / 0.1).masked_fill(rows[:, None] == rows, -torch.inf)
        return functional.cross_entropy(scores, rows.roll(len(z) // 2))

    views = torch.empty(2 * batch, 224, 224, 3, device=setting.device).permute(0, 3, 1, 2)
    mean, std = (255 * torch.tensor(x, device=setting.device).view(3, 1, 1) for x in (MEAN, STD))
    parameters = dict(model.named_parameters())
    train = step_of(parameters, lambda: objective(views), setting, optimizer.step)

    def step() -> Tensor:
        for half, pixels in zip(views.chunk(2), next(batches), strict=True):
            half.copy_(pixels.to(setting.device, non_blocking=True)).sub_(mean).div_(std)
        return train()

    return Workload(
        step, lambda given: with_gradients(parameters, lambda: objective(given["views"]), given)
    )
