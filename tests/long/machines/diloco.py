"""Measures DiLoCo beside data parallelism on the quick start, across two network namespaces.

Usage, as root: diloco.py BUILD_FOLDER score|speed|model
"""

import json
import statistics
import sys
import tempfile
from pathlib import Path

from network import (
    FIRST,
    SPACES,
    bytes_on_the_wire,
    limit_rate,
    machines,
    run_together,
)

sys.path.insert(0, str(Path(__file__).parents[3] / "bench"))
import scale

WEFT = f"{Path(sys.argv[1]).resolve()}/tools/weft"
TRAIN = f"{WEFT} train --device cpu --threads 1"
STREAMING = "--sync-every 200 --fragments 4 --sync-delay 40"


def train(flags, *, loopback=False):
    """Trains on two ranks, and returns the summary and the lines of the metrics."""
    address = f"{'127.0.0.1' if loopback else FIRST}:29400"
    with tempfile.TemporaryDirectory() as out:
        own = f"{TRAIN} --no-report --no-baselines --out {out}/run {flags}"
        if "--sync-every" in flags:
            commands = [
                f"{own} --parallel diloco --address {address} --min-workers 2",
                f"{TRAIN} --join {address}",
            ]
        else:
            commands = [
                f"{WEFT} run -n 1 --nodes 2 --node-rank {node} --address {address} {own}"
                for node in range(2)
            ]
        run_together(commands, [SPACES[0]] * 2 if loopback else SPACES)
        lines = Path(out, "run/metrics.jsonl").read_text().splitlines()
        return json.loads(Path(out, "run/summary.json").read_text()), list(map(json.loads, lines))


def seconds_a_step(flags, *, loopback=False):
    """From the end of the first step to that of the last, rounds included."""
    _, lines = train(f"--no-eval {flags}", loopback=loopback)
    assert all(line.get("members", 2) == 2 for line in lines)
    return (lines[-1]["time"] - lines[0]["time"]) / (len(lines) - 1)


def score():
    results = []
    for name, flags in {
        "data parallelism": "",
        "DiLoCo": "--sync-every 50",
        "DiLoCo, as in the paper": "--sync-every 50 --outer-lr 0.7 --outer-momentum 0.9",
    }.items():
        with machines():
            scores = train(f"--epochs 3 {flags}")[0]["scores"]["trained"]
            sent = bytes_on_the_wire()
        print(
            f"{name}: kNN {scores['knn']:.2%}, linear {scores['linear']:.2%}, {sent / 1e6:.1f} MB"
        )
        results.append((scores["knn"], sent))
    (their_knn, their_bytes), (knn, sent), _ = results
    print(f"DiLoCo sends {their_bytes / sent:.1f} times fewer bytes")
    assert knn >= their_knn - 0.01
    assert sent * 40 <= their_bytes


def speed():
    def share_kept(name, flags, pairs):
        shares = []
        for _ in range(pairs):
            near, far = (seconds_a_step(flags, loopback=loopback) for loopback in (True, False))
            print(f"{name}: {near * 1e3:.1f} ms a step on loopback, {far * 1e3:.1f} ms on the link")
            shares.append(near / far)
        print(f"{name} keeps {statistics.median(shares):.1%} of its speed")
        return statistics.median(shares)

    with machines(delay=0.05):
        share_kept("data parallelism", "--steps 12", 1)
        assert share_kept("streaming DiLoCo", f"--epochs 3 {STREAMING}", 3) >= 0.85


def model():
    """Only the time of a step on loopback goes from the runs into the model."""
    plans = {
        "replicate": ("--steps 12", scale.replicate),
        "shard": ("--steps 12 --parallel shard", scale.shard),
        "DiLoCo, H = 20": (
            "--steps 120 --sync-every 20",
            lambda *job: scale.diloco(*job, sync_every=20, steps=120),
        ),
        "streaming, H = 200": (
            f"--steps 400 {STREAMING}",
            lambda *job: scale.diloco(*job, sync_every=200, fragments=4, delay=40, steps=400),
        ),
    }
    errors = []
    for link in (scale.Link(0.05, 100e6 / 8), scale.Link(0.005, 50e6 / 8)):
        with machines(link.delay):
            limit_rate(8 * link.bytes_a_second)
            for name, (flags, predict) in plans.items():
                work = scale.quick_start(seconds_a_step(flags, loopback=True))
                measured, modelled = seconds_a_step(flags), predict(work, link, 2)
                print(
                    f"{link.delay * 1e3:.0f} ms, {link.bytes_a_second * 8e-6:.0f} Mbit/s, {name}: "
                    f"{measured * 1e3:.0f} ms a step, and {modelled * 1e3:.0f} ms modelled"
                )
                errors.append(abs(modelled / measured - 1))
    assert max(errors) < 0.3


sys.stdout.reconfigure(line_buffering=True)
{"score": score, "speed": speed, "model": model}[sys.argv[2]]()
