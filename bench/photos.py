"""JPEG files of an ImageNet photograph's usual size, cut from scikit-image's samples."""

import random
from pathlib import Path

from PIL import Image
from skimage import data

COUNT = 1024


def write_photos(folder: Path) -> list[Path]:
    samples = [data.astronaut(), data.chelsea(), data.coffee(), data.rocket()]
    samples += data.stereo_motorcycle()[:2]
    draws = random.Random(0)
    folder.mkdir()
    for number in range(COUNT):
        whole = Image.fromarray(samples[number % len(samples)])
        width = min(whole.width, whole.height * 4 / 3) * draws.uniform(0.85, 1)
        left = draws.uniform(0, whole.width - width)
        top = draws.uniform(0, whole.height - width * 3 / 4)
        box = (left, top, left + width, top + width * 3 / 4)
        whole.resize((500, 375), box=box).save(folder / f"{number}.jpg", quality=95)
    return sorted(folder.iterdir())
