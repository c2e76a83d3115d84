"""lightly's losses, and the quick start as its examples would have it: Pillow and a DataLoader."""

import itertools
import math
import random

import torch
from lightly import loss as lightly
from lightly.loss.lejepa_loss import SIGReg
from lightly.transforms.multi_view_transform import MultiViewTransform
from peer_step import BATCH, SIDE, comparison, make_model, make_optimizer, training_images
from peer_workload import Setting, Tensors, Workload, forward_and_backward, step_of, with_gradients
from PIL import Image
from torch import Tensor
from torchvision import transforms


def of_two_views(kind: str, width: int, setting: Setting) -> Workload:
    criterion, shape = {
        "barlow": (lightly.BarlowTwinsLoss(), (256, width)),
        "vicreg": (lightly.VICRegLoss(), (256, 2048)),
        "nt_xent": (lightly.NTXentLoss(), (4096, 128)),
    }[kind]
    a, b = (torch.randn(shape, device=setting.device, requires_grad=True) for _ in range(2))
    return forward_and_backward({"a": a, "b": b}, lambda: criterion(a, b), setting)


def sigreg(setting: Setting) -> Workload:
    z = torch.randn(256, 512, device=setting.device, requires_grad=True)
    criterion = SIGReg().to(setting.device)

    def check(given: Tensors) -> Tensors:
        fixed = SIGReg().to(setting.device)
        fixed._generate_unit_vectors = lambda *_, **__: given["directions"].T
        return with_gradients({"z": z}, lambda: fixed(z[None]), given)

    return Workload(step_of({"z": z}, lambda: criterion(z[None]), setting), check)


def with_gamma(image: Image.Image) -> Image.Image:
    return transforms.functional.adjust_gamma(image, math.exp(random.uniform(-0.7, 0.7)))


class Views(torch.utils.data.Dataset):
    def __init__(self) -> None:
        self.images = training_images()[:, 0].numpy()
        view = transforms.Compose(
            [
                transforms.RandomResizedCrop(SIDE, scale=(0.85, 1)),
                transforms.RandomHorizontalFlip(),
                with_gamma,
                transforms.ColorJitter(brightness=0.4),
                transforms.ToTensor(),
                transforms.RandomErasing(1, scale=(0.05, 0.25), ratio=(0.5, 2)),
                transforms.Normalize(0.2860, 0.3530),
            ]
        )
        self.transform = MultiViewTransform([view, view])

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, index: int) -> list[Tensor]:
        views: list[Tensor] = self.transform(Image.fromarray(self.images[index]))
        return views


def quick_start(setting: Setting) -> Workload:
    model = make_model().to(setting.device)
    optimizer = make_optimizer(model, setting.device, captures=False)
    criterion = lightly.BarlowTwinsLoss(lambda_param=0.025)
    cores = torch.get_num_threads()
    loader = torch.utils.data.DataLoader(
        Views(), BATCH, shuffle=True, drop_last=True, num_workers=cores, persistent_workers=True
    )
    batches = itertools.chain.from_iterable(itertools.repeat(loader))

    def objective(views: Tensor) -> Tensor:
        return criterion(*model(views).chunk(2))

    def loss_of() -> Tensor:
        return objective(torch.cat(next(batches)).to(setting.device))

    step = step_of(dict(model.named_parameters()), loss_of, setting, optimizer.step)
    return Workload(step, comparison(model, objective, setting))
