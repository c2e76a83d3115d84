"""What the peer's workloads have in common."""

import os
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass

import torch
from torch import Tensor

Tensors = dict[str, Tensor]


@dataclass(frozen=True)
class Setting:
    device: str
    mode: str  # eager, compiled, captured, or one that only a single workload has
    bf16: bool
    rank: int = int(os.environ.get("RANK", "0"))
    ranks: int = int(os.environ.get("WORLD_SIZE", "1"))

    def precision(self) -> AbstractContextManager[None]:
        scope: AbstractContextManager[None] = torch.autocast(
            self.device, torch.bfloat16, enabled=self.bf16
        )
        return scope

    def prepared(
        self, function: Callable[[], Tensor], freezing: bool = False
    ) -> Callable[[], Tensor]:
        if self.mode != "compiled":
            return function
        from torch._inductor import config

        config.freezing = freezing
        mode = None if self.device == "cpu" else "reduce-overhead"
        compiled: Callable[[], Tensor] = torch.compile(function, mode=mode)
        return compiled


@dataclass(frozen=True)
class Workload:
    step: Callable[[], Tensor]
    check: Callable[[Tensors], Tensors]  # from weft's inputs, the results that weft expects


def with_gradients(inputs: Tensors, given: Tensors, loss_of: Callable[[], Tensor]) -> Tensors:
    """Gives the inputs weft's values, and returns the loss and their gradients."""
    for name, x in inputs.items():
        x.detach().copy_(given[name])
        x.grad = None
    loss = loss_of()
    loss.backward()
    return {"loss": loss} | {name: x.grad for name, x in inputs.items() if x.requires_grad}
