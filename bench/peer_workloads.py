"""Workloads of `bench/workloads.cpp` in well-tuned PyTorch."""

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
    """The fused step applies the clipping factor, which saves a pass over memory."""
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


def limit(kind: str, setting: Setting) -> Workload:
    """A GPU's peak, as `bench/peak.cpp` gives a CPU's. On zeros it would clock higher."""
    side = 8192
    dtype = torch.bfloat16 if kind == "bf16" else torch.float32
    x = torch.randn(side, side, device=setting.device, dtype=dtype)
    work = torch.tensor(2.0 * (x.nbytes if kind == "bytes" else side**3), device=setting.device)

    def step() -> Tensor:
        x.neg_() if kind == "bytes" else x @ x
        return work

    return Workload(step, lambda _: {})
