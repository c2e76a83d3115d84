"""Compares `weft fit` with scikit-learn's logistic regression on the same DINOv2 features.

Usage: few_labels.py WEFT CIFAR10 [WEIGHTS]. `tools/test --long --data CIFAR10 few_labels` runs it.
"""

import csv
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file
from sklearn.linear_model import LogisticRegression

WEFT = sys.argv[1]
DATA = Path(sys.argv[2]).resolve()
WEIGHTS = sys.argv[3] if len(sys.argv) > 3 else "hf://facebook/dinov2-small"
DRAWS = 5
LABELS_PER_CLASS = 10
TESTS_PER_CLASS = 100


def weft(*words):
    subprocess.run([WEFT, *map(str, words)], check=True, stdout=subprocess.DEVNULL)


def of_each_class(split, begin, end):
    folders = sorted((DATA / split).iterdir())
    return [path for folder in folders for path in sorted(folder.iterdir())[begin:end]]


def labels(paths):
    return [path.parent.name for path in paths]


def write_list(file, paths):
    with file.open("w", newline="") as out:
        csv.writer(out).writerows([("path", "label"), *zip(paths, labels(paths), strict=True)])
    return file


def embed(work, paths):
    data = write_list(work / "images.csv", paths)
    weft("embed", "--weights", WEIGHTS, "--size", 98, "--data", data, "--out", work / "rows.npy")
    names = (work / "rows.paths.txt").read_text().splitlines()
    rows = dict(zip(names, np.load(work / "rows.npy"), strict=True))
    return np.stack([rows[str(path)] for path in paths])


def fit(work, paths):
    """Returns the classifier that `weft fit` writes, as a function of the features."""
    data = write_list(work / "labels.csv", paths)
    weft("fit", "--weights", WEIGHTS, "--size", 98, "--data", data, "--out", work / "model")
    tensors = load_file(work / "model/model.safetensors")
    classes = np.array(json.loads((work / "model/scores.json").read_text())["classes"])
    return lambda rows: classes[(rows @ tensors["head.weight"].T + tensors["head.bias"]).argmax(1)]


def check_predictions(work, paths, expected):
    data = write_list(work / "images.csv", paths)
    weft("predict", "--weights", work / "model", "--data", data, "--out", work / "predicted.csv")
    with (work / "predicted.csv").open(newline="") as file:
        predicted = {row["path"]: row["label"] for row in csv.DictReader(file)}
    assert [predicted[str(path)] for path in paths] == list(expected)


def main(work):
    test = of_each_class("test", 0, TESTS_PER_CLASS)
    test_rows = embed(work, test)
    scores = []
    for draw in range(DRAWS):
        train = of_each_class("train", draw * LABELS_PER_CLASS, (draw + 1) * LABELS_PER_CLASS)
        ours = fit(work, train)(test_rows)
        peer = LogisticRegression(max_iter=10_000).fit(embed(work, train), labels(train))
        scores.append([100 * np.mean(y == labels(test)) for y in (ours, peer.predict(test_rows))])
        print(f"Draw {draw}: weft {scores[-1][0]:.1f}%, scikit-learn {scores[-1][1]:.1f}%")
    check_predictions(work, test[::20], ours[::20])
    print("Mean: weft {:.2f}%, scikit-learn {:.2f}%".format(*np.mean(scores, axis=0)))
    assert all(ours >= theirs - 1 for ours, theirs in scores)


with tempfile.TemporaryDirectory() as folder:
    main(Path(folder))
