"""The peer's (PyTorch's) side of a row of table.py. It speaks the protocol of `bench/serve.h`.

Asked to "check", it answers with the relative error between its results and weft's.
"""

import argparse
import os
import sys
import time

import peer_models
import peer_step
import torch
from peer_workload import Setting, Tensors, Workload, forward_and_backward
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


def attend(tokens: int, setting: Setting) -> Workload:
    shape = (2, 6, tokens, 64)
    x = {name: torch.randn(shape, device=setting.device, requires_grad=True) for name in "qkv"}

    def loss() -> Tensor:
        return nn.functional.scaled_dot_product_attention(*x.values()).square().mean()

    return forward_and_backward(x, loss, setting)


def lstm(batch: int, width: int, setting: Setting) -> Workload:
    layers = nn.LSTM(width, width, 2, batch_first=True, device=setting.device)
    x = torch.randn(batch, 64, width, device=setting.device)
    inputs = {"x": x, **dict(layers.named_parameters())}
    return forward_and_backward(inputs, lambda: layers(x)[0].square().mean(), setting)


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


def workload_named(name: str, setting: Setting) -> Workload:
    kind, _, size = name.partition(":")
    if kind in ("barlow", "vicreg", "nt_xent", "sigreg") or setting.mode == "lightly":
        import peer_lightly

        if kind == "quick_start":
            return peer_lightly.quick_start(setting)
        if kind == "sigreg":
            return peer_lightly.sigreg(setting)
        return peer_lightly.of_two_views(kind, int(size or 0), setting)
    task, _, batch = size.rpartition(":")
    return {
        "quick_start": lambda: peer_step.quick_start(setting),
        "simclr": lambda: peer_models.simclr(int(size), setting),
        "chain": lambda: chain(setting),
        "attention": lambda: attend(int(size), setting),
        "lstm": lambda: lstm(int(batch), int(task), setting),
        "adamw": lambda: clip_and_adamw(setting),
        "all_reduce": lambda: all_reduce(int(size), setting),
        "limit": lambda: limit(size, setting),
    }.get(kind, lambda: peer_models.classifier(kind, task, int(batch), setting))()


def allow_speed(allowed: bool) -> None:
    """Turns on TF32 and cuDNN's autotuning."""
    torch.backends.cudnn.benchmark = allowed
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = allowed


def gap_from_weft(workload: Workload, device: str) -> float:
    """The relative error of the loss or of all other results together, whichever is larger."""
    from safetensors.torch import load_file

    given = load_file(os.environ["WEFT_BENCH_FILE"], device)
    allow_speed(False)
    results = workload.check(given)
    allow_speed(True)
    names = [name.removeprefix("expected.") for name in given if name.startswith("expected.")]
    gaps = []
    for is_loss in {name == "loss" for name in names}:
        some = [name for name in names if (name == "loss") == is_loss]
        ours = torch.cat([results[name].detach().flatten() for name in some]).double()
        wefts = torch.cat([given[f"expected.{name}"].flatten() for name in some]).double()
        gaps.append((ours - wefts).norm() / ours.norm())
    return float(torch.stack(gaps).max())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload")
    parser.add_argument("device", choices=["cpu", "cuda"])
    parser.add_argument("mode")
    parser.add_argument("--bf16", action="store_true")
    arguments = parser.parse_args()
    setting = Setting(arguments.device, arguments.mode, arguments.bf16)
    torch.manual_seed(0)
    allow_speed(True)
    if setting.ranks > 1:
        if setting.device == "cuda":
            torch.cuda.set_device(setting.rank)
        distributed.init_process_group("gloo" if setting.device == "cpu" else "nccl")

    workload = workload_named(arguments.workload, setting)
    for line in sys.stdin:
        request, count = line.split()
        start = time.perf_counter()
        if request == "check":
            result = gap_from_weft(workload, setting.device)
        else:
            last = torch.zeros(1)
            for _ in range(int(count)):
                last = workload.step()
            result = last.flatten()[0].item()
        print(time.perf_counter() - start, result, flush=True)


if __name__ == "__main__":
    main()
