"""Times weft's loader beside torchvision's, and `weft train`'s start on large folders.

Run it as `tools/peers bench/loading.py`.
"""

import argparse
import json
import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from contenders import TUNED, WEFT, Contender, parse
from photos import COUNT, write_photos

STYLES = ["pillow", "tensors", "batched"]


def compare_loaders(folder: Path, rounds: int, epochs: int) -> None:
    settings = {"BENCH_PHOTOS": str(folder)}
    tuned = settings | TUNED | {"OMP_WAIT_POLICY": "passive"}
    weft = Contender("weft", ["loader"], settings)
    contenders = [weft] + [Contender(style, ["peer_loader.py", style], tuned) for style in STYLES]
    try:
        for workload in ["crop", "photo"]:
            for contender in contenders:
                contender.run(workload, 1)
                contender.seconds.clear()
            for _ in range(rounds):
                for contender in contenders:
                    contender.seconds.append(contender.run(workload, epochs))
            for contender in contenders:
                ratios = [a / b for a, b in zip(contender.seconds, weft.seconds, strict=True)]
                print(
                    f"{workload:<7}{contender.name:<9}"
                    f"{COUNT / statistics.median(contender.seconds):6.0f} images/s, "
                    f"{statistics.median(ratios):.2f} of weft's time "
                    f"({min(ratios):.2f} to {max(ratios):.2f})",
                    flush=True,
                )
    finally:
        for contender in contenders:
            contender.close()


def time_start(folder: Path, photos: list[Path], count: int) -> None:
    folder.mkdir()
    for number in range(count):
        os.link(photos[number % COUNT], folder / f"IMG_{number:06}.jpg")
    run = folder.with_suffix(".run")
    command = [str(WEFT), "train", "--data", str(folder), "--out", str(run)]
    start = time.time()
    subprocess.run([*command, "--steps", "10", "--batch", "32"], check=True, capture_output=True)
    steps = [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]
    first = steps[0]["time"] - 32 / steps[0]["images_per_second"] - start
    memory = max(step["resident_bytes"] for step in steps) / 1e6
    print(f"{count:>7} files: the first step starts after {first:.2f} s; {memory:.1f} MB resident")


def main() -> None:
    arguments = parse(argparse.ArgumentParser(description=__doc__), rounds=5, steps=1)
    with tempfile.TemporaryDirectory() as name:
        photos = write_photos(Path(name) / "photos")
        size = statistics.mean(photo.stat().st_size for photo in photos)
        print(f"{COUNT} JPEGs of 500 by 375 pixels, and {size / 1000:.0f} kB on average")
        compare_loaders(Path(name) / "photos", arguments.rounds, arguments.steps)
        for count in [10_000, 100_000]:
            time_start(Path(name) / str(count), photos, count)


if __name__ == "__main__":
    main()
