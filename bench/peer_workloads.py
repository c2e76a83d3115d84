"""Workloads of `bench/workloads.cpp` in well-tuned PyTorch: channels-last, with fused AdamW."""

from collections.abc import Callable

import torch
from peer_workload import Setting, Tensors, Workload, with_gradients
from torch import Tensor, distributed, nn

CHAIN_IN_LIBTORCH = """
#include <ATen/ATen.h>
#include <torch/library.h>
at::Tensor chain(at::Tensor y, const at::Tensor& c) {
  for (int i = 0; i < 5000; ++i) y = y * c + c;
  return y;
}
TORCH_LIBRARY(peer, library) { library.def("chain", &chain); }
"""


def forward_and_backward(
    inputs: Tensors, loss_of: Callable[[], Tensor], setting: Setting
) -> Workload:
    forward = setting.prepared(loss_of)

    def step() -> Tensor:
        for x in inputs.values():
            x.grad = None
        with setting.precision():
            loss = forward()
        loss.backward()
        return loss.detach()

    return Workload(step, lambda given: with_gradients(inputs, given, loss_of))


def classifier(name: str, setting: Setting) -> Workload:
    if name == "resnet18":
        import torchvision

        model = torchvision.models.resnet18(num_classes=10)
        model.conv1 = nn.Conv2d(3, 64, 3, padding=1, bias=False)
        model.maxpool = nn.Identity()
    else:
        import timm

        model = timm.create_model("vit_tiny_patch16_224", img_size=32, patch_size=4, num_classes=10)
    model.to(setting.device, memory_format=torch.channels_last)
    batch = 64 if setting.device == "cpu" else 256
    images = torch.randn(batch, 32, 32, 3, device=setting.device).permute(0, 3, 1, 2)
    labels = torch.randint(10, [batch], device=setting.device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5, fused=True)
    passes = forward_and_backward(
        dict(model.named_parameters(), images=images, labels=labels),
        lambda: nn.functional.cross_entropy(model(images), labels),
        setting,
    )

    def step() -> Tensor:
        loss = passes.step()
        optimizer.step()
        return loss

    return Workload(step, passes.check)


def chain(setting: Setting) -> Workload:
    x = torch.ones(1, device=setting.device, requires_grad=True)
    c = torch.full_like(x, 1.0001)
    if setting.mode == "libtorch":
        from torch.utils.cpp_extension import load_inline

        options = {"extra_cflags": ["-O3"], "is_python_module": False, "no_implicit_headers": True}
        load_inline("chain", CHAIN_IN_LIBTORCH, **options)
        return forward_and_backward({"x": x}, lambda: torch.ops.peer.chain(x, c), setting)

    def in_python() -> Tensor:
        y = x
        for _ in range(5000):
            y = y * c + c
        return y

    return forward_and_backward({"x": x}, in_python, setting)


def clip_and_adamw(setting: Setting) -> Workload:
    """The fused step takes the factor of the clipping, which spares a pass."""
    weights = [torch.zeros(500, 500, device=setting.device, requires_grad=True) for _ in range(100)]
    for weight in weights:
        weight.grad = torch.randn_like(weight) / 1000
    gradients = [weight.grad for weight in weights]
    optimizer = torch.optim.AdamW(weights, eps=1e-4, fused=True)

    def step() -> Tensor:
        optimizer.grad_scale = nn.utils.get_total_norm(gradients, foreach=True).clamp(min=1)
        optimizer.step()
        return weights[-1]

    def check(given: Tensors) -> Tensors:
        for gradient in gradients:
            gradient.copy_(given["gradient"])
        return {"weight": step()}

    return Workload(step, check)


def all_reduce(size: int, setting: Setting) -> Workload:
    """In place, where weft makes a new tensor."""
    x = torch.zeros(size // 4, device=setting.device)

    def step() -> Tensor:
        distributed.all_reduce(x)
        return x

    def check(_: Tensors) -> Tensors:
        x.fill_(setting.rank + 1)
        result = step().clone()
        x.zero_()
        return {"sum": result}

    return Workload(step, check)


def limit(name: str, setting: Setting) -> Workload:
    """A GPU's, in the units of `bench/peak.cpp`: 2³⁷ operations, or 256 MiB read and written."""
    x = torch.zeros(8192 if name == "bytes" else 4096, 8192 if name == "bytes" else 4096)
    x = x.to(setting.device)
    return Workload(x.neg_ if name == "bytes" else lambda: x @ x, lambda _: {})
