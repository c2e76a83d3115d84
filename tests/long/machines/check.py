"""Trains across two network namespaces under each launcher, and measures the overlap.

Usage, as root and through tools/peers: check.py BUILD_FOLDER
"""

import json
import statistics
import sys
import tempfile
from pathlib import Path

from network import FIRST, limit_rate, machines, on_nodes

BUILD = Path(sys.argv[1]).resolve()
WEFT = f"{BUILD}/tools/weft"
TRAIN = f"{WEFT} train --device cpu --dtype f64 --batch 37 --steps 10 --no-eval --threads 1"
GRADIENT_BITS = 24 * (512 * 512 + 512) * 32


def steps_of(folder):
    lines = [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]
    return [line[key] for line in lines for key in ("loss", "grad_norm")]


def check_launchers(work):
    on_nodes(f"{TRAIN} --out {work}/alone", 1)
    across = f"{WEFT} run -n 2 --nodes 2 --node-rank NODE --address {FIRST}:29400"
    torchrun = f"{sys.executable} -m torch.distributed.run --no-python --nproc-per-node 2"
    static = f"--nnodes 2 --node-rank NODE --master-addr {FIRST} --master-port 29500"
    launchers = {
        "weft run": (across, 2),
        "weft run, with shards": (across, 2),
        "torchrun": (f"{torchrun} {static}", 2),
        "torchrun, on one host": (f"{torchrun} --nnodes 1 --master-addr 127.0.0.1", 1),
        "mpirun, on one host": (
            "mpirun --allow-run-as-root --oversubscribe --bind-to none -n 2",
            1,
        ),
    }
    for number, (name, (launcher, nodes)) in enumerate(launchers.items()):
        out = work / str(number)
        on_nodes(f"{launcher} {TRAIN} --out {out} {'--parallel shard' * ('shards' in name)}", nodes)
        ranks = json.loads((out / "summary.json").read_text())["settings"]["ranks"]
        pairs = zip(steps_of(out), steps_of(work / "alone"), strict=True)
        gap = max(abs(ours / alone - 1) for ours, alone in pairs)
        print(f"{name}: {ranks} ranks, within {gap:.0e} of one process")
        assert ranks == 2 * nodes
        assert gap < 1e-9


def times(path, rank):
    """Backward's length, the reduction's, and how long that went on after backward, in seconds."""
    events = [e for e in json.loads(path.read_text())["traceEvents"] if e["pid"] == rank]
    (backward,) = (e for e in events if e["name"] == "backward" and e["tid"] == 0)
    buckets = [e for e in events if e["name"].startswith("reduce gradients")]
    end = max(e["ts"] + e["dur"] for e in buckets)
    spans = (
        backward["dur"],
        end - min(e["ts"] for e in buckets),
        end - backward["ts"] - backward["dur"],
    )
    return [span / 1e6 for span in spans]


def measure(work, rate):
    """The medians of `times`, for the slower rank, with the reduction after and beside backward."""
    limit_rate(rate)
    launcher = f"{WEFT} run -n 1 --threads 1 --nodes 2 --node-rank NODE --address {FIRST}:29400"
    on_nodes(f"taskset -c NODE {launcher} {BUILD}/tests/overlap {work}")

    def medians(kind):
        rounds = [
            max(times(work / f"{kind}{i}.json", rank) for rank in range(2)) for i in range(1, 6)
        ]
        return [statistics.median(column) for column in zip(*rounds, strict=True)]

    return medians("after"), medians("beside")


def check_overlap(work):
    (backward, _, _), _ = measure(work, 1e10)
    rate = GRADIENT_BITS / (backward / 2)
    for _ in range(4):
        (backward, reduction, _), (slowed, _, exposed) = measure(work, rate)
        if 0.5 <= reduction / backward <= 0.6:
            break
        rate *= reduction / backward / 0.54
    else:
        sys.exit("no rate makes the reduction take half as long as backward")
    hidden = 1 - exposed / reduction
    print(
        f"At {rate / 1e6:.0f} Mbit/s, backward alone takes {backward:.3f} s and the reduction "
        f"alone {reduction:.3f} s. Side by side, backward takes {slowed:.3f} s and the reduction "
        f"ends {exposed:.3f} s later: {hidden:.0%} of it is hidden."
    )
    assert hidden >= 0.7


with tempfile.TemporaryDirectory() as scratch, machines():
    check_launchers(Path(scratch))
    check_overlap(Path(scratch))
