"""Times weft beside its peers, taking turns on the same device, and prints the table.

A row that fails does not end the table, but makes the exit status 1.
"""

import argparse
import math
import os
import re
import statistics
import sys
import tempfile
import time
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from importlib.util import find_spec
from pathlib import Path

from contenders import TUNED, Contender, FailedError, Settings, parse
from rows import Row, rows_for

BLOCK_SECONDS = 0.5
# Rows that are started afresh, and whether their memory counts from the start of the process.
COLD = {"quick": True, "resnet": True, "ntxent": False}


@dataclass
class Race:
    weft: Contender
    peers: list[Contender] = field(default_factory=list)  # the modes that ran
    error: float | None = None  # between the two sides' results
    peak: float = 0  # operations or bytes a second
    remark: str = ""


class Table:
    def __init__(self, arguments: argparse.Namespace) -> None:
        self.arguments = arguments
        self.on_cpu = arguments.device == "cpu"
        self.patience = arguments.patience
        self.failed: list[str] = []
        self.peaks: dict[str, float] = {}  # the highest that were seen

    def weft(self, row: Row) -> Contender:
        words = ["workloads", row.workload, self.arguments.device, "tf32"] + ["bf16"] * row.bf16
        return Contender("weft", words, self.arguments.settings, row.ranks, row.runs)

    def peer(self, row: Row, mode: str, settings: Settings) -> Contender:
        words = ["peer.py", row.workload, self.arguments.peer_device, mode] + ["--bf16"] * row.bf16
        # PyTorch's spinning threads would take the cores of a loader, or of ONNX Runtime's threads.
        if mode in ("lightly", "onnx") or has_loader(row):
            settings = settings | {"OMP_WAIT_POLICY": "passive"}
        return Contender(mode, words, settings, row.ranks)

    def modes_of(self, row: Row) -> tuple[str, ...]:
        if self.arguments.eager_only:
            return row.modes[:1]
        can_capture = self.arguments.peer_device == "cuda" and row.key == "quick"
        return row.modes + ("captured",) * can_capture

    def meter_for(self, row: Row, kind: str) -> Contender | None:
        """The process that measures the peak alongside a row. A GPU's peak is measured once."""
        if not (row.flops or row.traffic) or self.arguments.peer_device != self.arguments.device:
            return None
        if self.on_cpu:  # unbound, two threads that wake together may share a core for a while
            return (
                None if row.bf16 else Contender(kind, ["peak", kind], {"OMP_PROC_BIND": "spread"})
            )
        if kind in self.peaks or not find_spec("torch"):
            return None
        return self.peer(Row("", "", f"limit:{kind}"), "eager", {})

    def add_peers(self, race: Race, row: Row, stack: ExitStack) -> None:
        if row.runs > 1:
            race.peers.append(stack.enter_context(closing(self.weft(replace(row, runs=1)))))
            return
        if missing := [name for name in (row.needs, "safetensors") if not find_spec(name)]:
            race.remark = f"{missing[0]} is not installed"
            return
        race.weft.run("check", 1, self.patience)
        for mode in self.modes_of(row):
            peer = stack.enter_context(closing(self.peer(row, mode, TUNED)))
            try:
                if mode == row.modes[0]:
                    peer.run("check", 1, self.patience)
                    race.error = peer.result
                peer.run("step", 1, self.patience)
                race.peers.append(peer)
            except FailedError as error:
                race.remark = str(error)
                peer.close()
                if race.error is None:
                    self.failed.append(row.key)
                    return

    def race(self, row: Row) -> Race:
        kind = "bytes" if row.traffic else "bf16" if row.bf16 else "f32"
        with ExitStack() as stack:
            race = Race(stack.enter_context(closing(self.weft(row))))
            self.add_peers(race, row, stack)
            contenders = [race.weft, *race.peers]
            if meter := self.meter_for(row, kind):
                contenders.append(stack.enter_context(closing(meter)))
            # A loader's workers deliver in bursts, of a batch each.
            least = len(os.sched_getaffinity(0)) if has_loader(row) else 1
            counts = {}
            for contender in contenders:
                contender.run("step", self.arguments.steps, self.patience)  # to warm up
                seconds = contender.run("step", self.arguments.steps, self.patience)
                counts[contender] = max(math.ceil(BLOCK_SECONDS / seconds), least)
            for turn in range(self.arguments.rounds):
                for contender in contenders[:: 1 if turn % 2 else -1]:
                    seconds = contender.run("step", counts[contender], self.patience)
                    contender.seconds.append(seconds)
        if meter:
            race.peak = meter.result / min(meter.seconds)
            self.peaks[kind] = max(race.peak, self.peaks.get(kind, 0))
        elif not self.on_cpu:
            race.peak = self.peaks.get(kind, 0)
        return race

    def cells_of(self, row: Row, race: Race) -> list[str]:
        ours = statistics.median(race.weft.seconds)
        name, theirs, speed = row.peer, "", ""
        if race.peers:
            peer = min(race.peers, key=lambda peer: statistics.median(peer.seconds))
            name += f", {peer.name}" if peer.name in ("compiled", "captured") else ""
            theirs = f"{statistics.median(peer.seconds) * 1e3:.4g}"
            ratios = [b / a for a, b in zip(race.weft.seconds, peer.seconds, strict=True)]
            low, middle, high = statistics.quantiles(ratios, n=4, method="inclusive")
            speed = f"**{middle:.2f}** ({low:.2f} to {high:.2f})"
        if race.error is not None and not race.error <= row.tolerance:
            self.failed.append(row.key)
            speed = "FAILED: the results differ"
        name += f" ({race.remark})" if race.remark else ""
        work, unit = (row.traffic, "bytes/s") if row.traffic else (row.flops, "FLOP/s")
        share = f"{work / ours / race.peak:.0%} of {unit}" if work and race.peak else ""
        error = "" if race.error is None else f"{race.error:.0e}"
        return [name, f"{ours * 1e3:.4g}", theirs, speed, share, error]

    def print_speed(self, row: Row) -> None:
        try:
            cells = self.cells_of(row, self.race(row))
        except FailedError as error:
            self.failed.append(row.key)
            cells = [row.peer, "", "", f"FAILED: {error}", "", ""]
        print(f"| {' | '.join([row.title, *cells])} |", flush=True)

    def from_cold(self, row: Row, is_weft: bool) -> tuple[float, float]:
        """The seconds until the first step's end, and the peak MB, with the usual allocator."""
        start = time.perf_counter()
        with closing(self.weft(row) if is_weft else self.peer(row, "eager", {})) as contender:
            contender.run("step", 0, self.patience)
            before = 0 if COLD[row.key] else contender.megabytes("VmRSS")
            contender.run("step", 1, self.patience)
            seconds = time.perf_counter() - start
            contender.run("step", self.arguments.steps, self.patience)
            return seconds, contender.megabytes() - before

    def print_cold(self, row: Row) -> None:
        turns = range(3 if row.key == "quick" else 1)
        try:
            pairs = [(self.from_cold(row, True), self.from_cold(row, False)) for _ in turns]
        except FailedError as error:
            self.failed.append(row.key)
            print(f"| {row.title} | | | FAILED: {error} |", flush=True)
            return
        ours, theirs = (
            [statistics.median(v) for v in zip(*side, strict=True)]
            for side in zip(*pairs, strict=True)
        )
        what = "peak resident MB" if COLD[row.key] else "resident MB added"
        lines = {f"{row.title}: {what}": (ours[1], theirs[1])}
        if row.key == "quick":
            lines["Seconds from the start to its first step's end"] = (ours[0], theirs[0])
        for title, (a, b) in lines.items():
            print(f"| {title} | {a:.4g} | {b:.4g} | {a / b:.2f} |", flush=True)


def has_loader(row: Row) -> bool:
    return row.workload.startswith("simclr")


def can_run(row: Row, arguments: argparse.Namespace) -> bool:
    if has_loader(row) and not arguments.photos and not find_spec("skimage"):
        return False
    if arguments.device == "cpu":
        return not row.bf16 or "with bf16" in arguments.doctor
    cards = len(re.findall(r"^cuda:.*sm_", arguments.doctor, re.MULTILINE))
    return row.ranks <= cards and not (row.bf16 and "bf16 needs a GPU" in arguments.doctor)


def usual_batch(doctor: str, on_cpu: bool) -> int:
    """On a GPU, weft and two modes of the peer must fit side by side."""
    memory = re.search(r"^cuda:0.* (\d+) GiB", doctor, re.MULTILINE)
    if on_cpu or not memory:
        return 16
    return min(256, 2 << int(memory[1]).bit_length())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", nargs="+", choices=[row.key for row in rows_for(True, 1)])
    parser.add_argument("--batch", type=int, help="of the rows at 224 by 224")
    parser.add_argument("--photos", type=Path, help="a folder of .jpg files for SimCLR")
    parser.add_argument("--eager-only", action="store_true", help="spares the peer's compiling")
    parser.add_argument("--no-cold", action="store_true", help="skips memory and start-up")
    parser.add_argument("--within", type=float, default=math.inf, help="seconds to start rows in")
    parser.add_argument("--patience", type=float, help="seconds after which a block has failed")
    start = time.monotonic()
    arguments = parse(parser, rounds=7, steps=1)
    on_cpu = arguments.device == "cpu"
    batch = arguments.batch or usual_batch(arguments.doctor, on_cpu)
    rows = [row for row in rows_for(on_cpu, batch) if row.key in (arguments.rows or [row.key])]
    skipped = [row for row in rows if not can_run(row, arguments)]
    rows = [row for row in rows if row not in skipped]

    def has_time() -> bool:
        return bool(time.monotonic() - start < arguments.within)

    table = Table(arguments)
    with tempfile.TemporaryDirectory() as folder:
        os.environ["WEFT_BENCH_FILE"] = f"{folder}/numbers.safetensors"
        os.environ["BENCH_PHOTOS"] = str(arguments.photos or f"{folder}/photos")
        if not arguments.photos and any(map(has_loader, rows)):
            from photos import write_photos

            write_photos(Path(folder) / "photos")
        print(f"At 224 by 224 the batch is {batch}{'' if on_cpu else ', and half that in f32'}.\n")
        print("| Workload | Peer | weft, ms | Peer, ms | Speed-up | Share of peak | Error |")
        print("|---|---|--:|--:|--:|--:|--:|", flush=True)
        for row in rows:
            table.print_speed(row) if has_time() else skipped.append(row)
        cold = [row for row in rows if row.key in COLD and find_spec(row.needs)]
        if cold and not arguments.no_cold and has_time():
            print("\n| | weft | Peer | Ratio |\n|---|--:|--:|--:|")
            for row in cold:
                table.print_cold(row)
    for kind, peak in table.peaks.items():
        print(f"\nPeak: {peak / 1e9:,.0f} {'GB/s' if kind == 'bytes' else f'GFLOP/s in {kind}'}")
    if skipped:
        print("\nSkipped, for lack of hardware, photographs or time:", *(r.key for r in skipped))
    if table.failed:
        sys.exit(f"\nFailed: {' '.join(table.failed)}")


if __name__ == "__main__":
    main()
