"""What the peer's workloads have in common."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

Tensors = dict[str, Tensor]
Function = Callable[..., Tensor]
Check = Callable[[Tensors], Tensors]  # from weft's inputs, the results that weft expects


@dataclass(frozen=True)
class Setting:
    device: str
    mode: str  # eager, compiled, captured, or one that only a single workload has
    bf16: bool
    rank: int = int(os.environ.get("RANK", "0"))
    ranks: int = int(os.environ.get("WORLD_SIZE", "1"))

    def precision(self) -> torch.autocast:
        return torch.autocast(self.device, torch.bfloat16, enabled=self.bf16)

    def prepared(self, function: Function, freezing: bool = False) -> Function:
        if self.mode != "compiled":
            return function
        from torch._inductor import config

        config.freezing = freezing
        mode = None if self.device == "cpu" else "reduce-overhead"
        compiled: Function = torch.compile(function, mode=mode)
        return compiled


@dataclass(frozen=True)
class Workload:
    step: Function
    check: Check


def with_gradients(inputs: Tensors, loss_of: Function, given: Tensors) -> Tensors:
    """Gives the inputs weft's values, and returns the loss and their gradients."""
    for name, x in inputs.items():
        x.detach().copy_(given[name])
        x.grad = None
    loss = loss_of()
    loss.backward()
    return {"loss": loss} | {name: x.grad for name, x in inputs.items() if x.requires_grad}


def step_of(
    inputs: Tensors, loss_of: Function, setting: Setting, update: Callable[[], None] | None = None
) -> Function:
    """Forward and backward, and then the update if there is one."""
    forward = setting.prepared(loss_of)

    def step() -> Tensor:
        for x in inputs.values():
            x.grad = None
        with setting.precision():
            loss = forward()
        loss.backward()
        if update:
            update()
        return loss.detach()

    return step


def forward_and_backward(inputs: Tensors, loss_of: Function, setting: Setting) -> Workload:
    return Workload(step_of(inputs, loss_of, setting), partial(with_gradients, inputs, loss_of))
