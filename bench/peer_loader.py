"""The peer's side of loading.py: a DataLoader that decodes with Pillow, in a worker on each core.

The argument says what the transforms work on: `pillow` images, or `tensors` of bytes. With
`batched`, Pillow's results travel as bytes and are normalised a batch at a time.
"""

import os
import random
import sys
import time
from pathlib import Path

import torch
from PIL import Image, ImageFilter
from torchvision.transforms import v2

FILES = sorted(Path(os.environ["BENCH_PHOTOS"]).rglob("*.jpg"))
MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
NORMALIZE = v2.Compose(
    [v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN, STD, inplace=True)]
)


def blur(image: Image.Image) -> Image.Image:
    """Pillow's own is much faster than torchvision's."""
    return image.filter(ImageFilter.GaussianBlur(random.uniform(0.1, 2)))


class Photos(torch.utils.data.Dataset):
    def __init__(self, workload: str, style: str) -> None:
        self.style = style
        steps = [v2.RandomResizedCrop(224, scale=(0.2, 1)), v2.RandomHorizontalFlip()]
        if workload == "photo":
            steps += [
                v2.RandomApply([v2.ColorJitter(0.4, 0.4, 0.4, 0.1)], 0.8),
                v2.RandomGrayscale(0.2),
                v2.RandomApply([v2.GaussianBlur(23) if style == "tensors" else blur], 0.5),
            ]
        steps += [v2.PILToTensor()] + ([] if style == "batched" else [NORMALIZE])
        self.view = v2.Compose(steps)

    def __len__(self) -> int:
        return len(FILES)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, torch.Tensor]:
        image = Image.open(FILES[index]).convert("RGB")
        source = v2.functional.pil_to_tensor(image) if self.style == "tensors" else image
        return self.view(source), self.view(source)


def main() -> None:
    style = sys.argv[1]
    torch.set_num_threads(1)  # the workers have the cores
    loaders = {
        workload: torch.utils.data.DataLoader(
            Photos(workload, style),
            batch_size=32,
            shuffle=True,
            num_workers=len(os.sched_getaffinity(0)),
            persistent_workers=True,
            multiprocessing_context="fork",
        )
        for workload in ["crop", "photo"]
    }
    for line in sys.stdin:
        workload, epochs = line.split()
        start = time.perf_counter()
        for _ in range(int(epochs)):
            for batch in loaders[workload]:
                views = [NORMALIZE(view) for view in batch] if style == "batched" else batch
        print(time.perf_counter() - start, views[0].mean().item(), flush=True)


if __name__ == "__main__":
    main()
