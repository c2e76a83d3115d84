"""DDP with weft's mathematics: batch norms and a loss over the global batch.

PyTorch's SyncBatchNorm needs a GPU, so on the CPU one is made from its fused kernels.
"""

from typing import Any

import torch
from torch import Tensor, distributed, nn

EPS = 1e-5


def gathered(x: Tensor) -> Tensor:
    """[ranks, ...]"""
    every = x.new_empty(distributed.get_world_size(), *x.shape)
    distributed.all_gather(list(every), x.contiguous())
    return every


class Gathered(torch.autograd.Function):
    """Joins [views, rows, features] along the rows, for a loss that every rank computes whole."""

    @staticmethod
    def forward(_: Any, z: Tensor) -> Tensor:  # noqa: ANN401
        return gathered(z).transpose(0, 1).flatten(1, 2)

    @staticmethod
    def backward(_: Any, gradient: Tensor) -> Tensor:  # noqa: ANN401
        ranks = distributed.get_world_size()
        return gradient.chunk(ranks, 1)[distributed.get_rank()] * ranks


class Normalized(torch.autograd.Function):
    """One collective in each direction. All ranks have the same number of rows."""

    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor, bias: Tensor, norm: nn.Module) -> Tensor:  # noqa: ANN401
        own = torch.batch_norm_update_stats(x, None, None, 0)
        means, variances = gathered(torch.stack(own)).unbind(1)
        mean, variance = means.mean(0), variances.mean(0) + means.var(0, correction=0)
        norm.running_mean.lerp_(mean, 0.1)
        norm.running_var.lerp_(variance, 0.1)
        context.save_for_backward(x, weight, mean, (variance + EPS).rsqrt())
        return nn.functional.batch_norm(x, mean, variance, weight, bias)

    @staticmethod
    def backward(context: Any, g: Tensor) -> tuple[Tensor, Tensor, Tensor, None]:  # noqa: ANN401
        x, weight, mean, scale = context.saved_tensors
        _, for_weight, for_bias = torch.ops.aten.native_batch_norm_backward(
            g, x, weight, None, None, mean, scale, True, EPS, [False, True, True]
        )
        rows = x.numel() / len(mean)
        weighted, plain = gathered(torch.stack([for_weight, for_bias])).mean(0) / rows
        slope = -weight * scale * scale * weighted
        shape = (-1, *[1] * (x.dim() - 2))
        shift = (-weight * scale * plain - slope * mean).view(shape)
        for_x = torch.addcmul(shift, x, slope.view(shape)).addcmul_(g, (weight * scale).view(shape))
        return for_x, for_weight, for_bias, None


def replicated(model: nn.Module) -> nn.Module:
    if next(model.parameters()).is_cuda:
        model = nn.SyncBatchNorm.convert_sync_batchnorm(model)
    for norm in model.modules():
        if isinstance(norm, nn.BatchNorm1d | nn.BatchNorm2d):
            norm.forward = lambda x, norm=norm: Normalized.apply(x, norm.weight, norm.bias, norm)
    return nn.parallel.DistributedDataParallel(
        model, forward_sync_buffers=False, gradient_as_bucket_view=True
    )
