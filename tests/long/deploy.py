"""Runs the commands of docs/deploy.md as they are written, and then the ONNX file that they make.

Usage: deploy.py BUILD_FOLDER WORK_FOLDER. The photographs are crops of scikit-image's samples.
"""

import csv
import json
import os
import random
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
from PIL import Image
from skimage import data

DOCS = Path(__file__).resolve().parents[2] / "docs"
SAMPLES = {"cat": data.chelsea, "coffee": data.coffee, "rocket": data.rocket}


def blocks_of(page, language):
    return re.findall(f"```{language}\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)


def write_crops(sample, folder, prefix, count, draws):
    whole = Image.fromarray(sample())
    folder.mkdir(parents=True, exist_ok=True)
    for number in range(count):
        height = whole.height * draws.uniform(0.4, 0.7)
        left = draws.uniform(0, whole.width - height * 4 / 3)
        top = draws.uniform(0, whole.height - height)
        box = (left, top, left + height * 4 / 3, top + height)
        whole.resize((400, 300), box=box).save(folder / f"{prefix}{number}.jpg", quality=90)


def write_photos():
    draws = random.Random(0)
    for name, sample in SAMPLES.items():
        write_crops(sample, Path("photos") / name, "", 10, draws)
        write_crops(sample, Path("photos/unlabelled"), f"{name}-", 20, draws)
        write_crops(sample, Path("new-photos"), f"{name}-", 4, draws)
    shutil.copy("photos/cat/0.jpg", "photos/unlabelled/copy.jpg")


def rows_of(path):
    with Path(path).open(newline="") as file:
        return list(csv.DictReader(file))


def check_results():
    groups = {row["path"]: row["group"] for row in rows_of("similar.csv")}
    assert groups["photos/cat/0.jpg"] == groups["photos/unlabelled/copy.jpg"]
    for page in ["scores.html", "similar.html", "student/report.html"]:
        assert Path(page).stat().st_size > 0

    predictions = rows_of("predictions.csv")
    assert len(predictions) == 4 * len(SAMPLES)
    (program,) = blocks_of("onnx.md", "python")
    for row in predictions:
        assert Path(row["path"]).name.startswith(row["label"]), row
        shutil.copy(row["path"], "photo.jpg")
        found = {}
        exec(program, found)
        logits = found["logits"][0]
        assert json.loads(found["metadata"]["classes"])[logits.argmax()] == row["label"]
        # The page's own resizing is close to weft's, but not the same to the bit.
        confidence = 1 / np.exp(logits - logits.max()).sum()
        assert abs(confidence - float(row["confidence"])) < 0.02, (row, confidence)


def main():
    build, work = (Path(word).resolve() for word in sys.argv[1:])
    work.mkdir()
    os.chdir(work)
    os.environ["PATH"] = f"{build / 'tools'}:{os.environ['PATH']}"
    write_photos()
    for commands in blocks_of("deploy.md", "sh"):
        subprocess.run(["bash", "-eux", "-c", commands], check=True)
    check_results()


if __name__ == "__main__":
    main()
