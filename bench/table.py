"""Times weft beside its peers, taking turns on the same device, and prints the table."""

import argparse
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, closing
from importlib.util import find_spec

from contenders import BENCH, BUILD, TUNED, Contender, FailedError, parse
from rows import Row, rows_for

BLOCK_SECONDS = 0.5
# Rows that are started afresh, and whether their memory counts from the start of the process.
COLD = {"quick": True, "resnet": True, "ntxent": False}


class Table:
    def __init__(self, arguments: argparse.Namespace) -> None:
        self.arguments = arguments
        self.on_cpu = arguments.device == "cpu"
        self.flops, self.bytes_a_second = self.limit("flops"), self.limit("bytes")

    def weft(self, row: Row) -> Contender:
        command = [str(BUILD / "bench/workloads"), row.workload, self.arguments.device, "tf32"]
        return Contender("weft", command + ["bf16"] * row.bf16, self.arguments.settings, row.ranks)

    def peer(self, row: Row, mode: str, settings: dict[str, str]) -> Contender:
        command = [sys.executable, str(BENCH / "peer.py"), row.workload, self.arguments.peer_device]
        if mode == "lightly":  # spinning threads would take the cores from its loader
            settings = settings | {"OMP_WAIT_POLICY": "passive"}
        return Contender(mode, command + [mode] + ["--bf16"] * row.bf16, settings, row.ranks)

    def limit(self, name: str) -> float:
        """Operations or bytes a second, at the best of some tries."""
        if self.on_cpu:
            meter, request = Contender(name, [str(BUILD / "bench/peak")], {}), name
            operations = 2**30 * len(os.sched_getaffinity(0))
        else:
            meter, request = self.peer(Row("", "", f"limit:{name}", 0), "eager", {}), "step"
            operations = 2**37
        with closing(meter):
            seconds = min(
                meter.run(request, self.arguments.steps * 2) for _ in range(self.arguments.rounds)
            )
        return (operations if name == "flops" else 2**29) / seconds

    def modes_of(self, row: Row) -> tuple[str, ...]:
        if self.arguments.eager_only:
            return row.modes[:1]
        can_capture = self.arguments.peer_device == "cuda" and row.key == "quick"
        return row.modes + ("captured",) * can_capture

    def race(self, row: Row) -> tuple[Contender, list[Contender], float]:
        """Returns weft, the peer's modes that ran, and the gap between their numbers."""
        with ExitStack() as stack:
            weft = stack.enter_context(closing(self.weft(row)))
            weft.run("check", 1)
            peers = [stack.enter_context(closing(self.peer(row, row.modes[0], TUNED)))]
            peers[0].run("check", 1)
            gap = peers[0].result
            if not gap <= row.tolerance:
                sys.exit(f"{row.key}: weft's numbers and the peer's differ by {gap:.1e}")
            for mode in self.modes_of(row)[1:]:
                other = stack.enter_context(closing(self.peer(row, mode, TUNED)))
                try:
                    other.run("step", 1, None if self.on_cpu else 120)
                    peers.append(other)
                except FailedError as error:
                    print(f"{row.key}: {error}, and is left out", file=sys.stderr)
                    other.close()

            counts = {}
            for contender in (weft, *peers):
                contender.run("step", self.arguments.steps)  # to warm up
                seconds = contender.run("step", self.arguments.steps)
                counts[contender] = math.ceil(BLOCK_SECONDS / seconds)
            for turn in range(self.arguments.rounds):
                for contender in (weft, *peers)[:: 1 if turn % 2 else -1]:
                    contender.seconds.append(contender.run("step", counts[contender]))
        return weft, peers, gap

    def print_speed(self, row: Row) -> None:
        weft, peers, gap = self.race(row)
        peer = min(peers, key=lambda peer: statistics.median(peer.seconds))
        ours, theirs = statistics.median(weft.seconds), statistics.median(peer.seconds)
        ratios = [b / a for a, b in zip(weft.seconds, peer.seconds, strict=True)]
        low, middle, high = statistics.quantiles(ratios, n=4)
        share = (row.flops / self.flops + row.traffic / self.bytes_a_second) / ours
        peak = f"{share:.0%} of {'FLOP/s' if row.flops else 'bytes/s'}" if share else ""
        name = row.peer + (f", {peer.name}" if peer.name in ("compiled", "captured") else "")
        if len(peers) < len(self.modes_of(row)):
            name += " (a mode failed)"
        print(
            f"| {row.title} | {name} | {ours * 1e3:.4g} | {theirs * 1e3:.4g} "
            f"| **{middle:.2f}** ({low:.2f} to {high:.2f}) | {row.goal:g} | {peak} | {gap:.0e} |",
            flush=True,
        )

    def from_cold(self, row: Row, is_weft: bool) -> tuple[float, float]:
        """The seconds until the first step's end, and the peak MB, with the usual allocator."""
        start = time.perf_counter()
        with closing(self.weft(row) if is_weft else self.peer(row, "eager", {})) as contender:
            contender.run("step", 0)
            before = 0 if COLD[row.key] else contender.megabytes("VmRSS")
            contender.run("step", 1)
            seconds = time.perf_counter() - start
            contender.run("step", self.arguments.steps)
            return seconds, contender.megabytes() - before

    def print_cold(self, row: Row) -> None:
        turns = range(3 if row.key == "quick" else 1)
        pairs = [(self.from_cold(row, True), self.from_cold(row, False)) for _ in turns]
        ours, theirs = (
            [statistics.median(v) for v in zip(*side, strict=True)]
            for side in zip(*pairs, strict=True)
        )
        what = "peak resident MB" if COLD[row.key] else "resident MB added"
        lines = {f"{row.title}: {what}": (ours[1], theirs[1])}
        if row.key == "quick":
            lines["Seconds from the start to its first step's end"] = (ours[0], theirs[0])
        for title, (a, b) in lines.items():
            print(f"| {title} | {a:.4g} | {b:.4g} | {a / b:.2f} |")


def can_run(row: Row, arguments: argparse.Namespace) -> bool:
    package = {"resnet18": "torchvision", "vit_tiny": "timm"}.get(row.workload, "torch")
    if not find_spec("lightly" if row.peer == "lightly" else package):
        return False
    if arguments.device == "cuda":
        cards = subprocess.run("nvidia-smi -L", shell=True, capture_output=True).stdout
        return row.ranks <= max(1, cards.count(b"GPU "))
    doctor = subprocess.run([BUILD / "tools/weft", "doctor"], capture_output=True).stdout
    return not row.bf16 or b"with bf16" in doctor


def main() -> None:
    keys = [row.key for row in rows_for(0)]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", nargs="+", choices=keys, default=keys)
    parser.add_argument("--eager-only", action="store_true", help="spares the peer's compiling")
    parser.add_argument("--no-cold", action="store_true", help="skips memory and start-up")
    parser.add_argument("--within", type=float, default=math.inf, help="seconds to start rows in")
    arguments = parse(parser, rounds=7, steps=1)
    rows = [
        row
        for row in rows_for(64 if arguments.device == "cpu" else 256)
        if row.key in arguments.rows
    ]
    skipped = [row for row in rows if not can_run(row, arguments)]
    rows = [row for row in rows if row not in skipped]

    with tempfile.TemporaryDirectory() as folder:
        os.environ["WEFT_BENCH_FILE"] = f"{folder}/numbers.safetensors"
        deadline = time.monotonic() + arguments.within
        table = Table(arguments)
        print(f"Peak: {table.flops / 1e9:,.0f} GFLOP/s, {table.bytes_a_second / 1e9:,.0f} GB/s\n")
        print("| Workload | Peer | weft, ms | Peer, ms | Speed-up | Goal | Share of peak | Gap |")
        print("|---|---|--:|--:|--:|--:|--:|--:|")
        for row in rows:
            table.print_speed(row) if time.monotonic() < deadline else skipped.append(row)
        has_cold = not arguments.no_cold and time.monotonic() < deadline
        if cold := [row for row in rows if row.key in COLD and has_cold]:
            print("\n| | weft | Peer | Ratio |\n|---|--:|--:|--:|")
        for row in cold:
            table.print_cold(row)
    if skipped:
        print("\nSkipped, for lack of hardware, a peer or time:", *(row.key for row in skipped))


if __name__ == "__main__":
    main()
