"""Times the quick start's step in weft and in PyTorch, taking turns on the same cores.

Each contender is a process that runs a block of steps when asked. The others are stopped
meanwhile, so that their threads, which spin, take no core from it.
"""

import argparse
import os
import signal
import statistics
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

BENCH = Path(__file__).resolve().parent
BATCH = 128
GOAL = 1.2
# The peer's best settings: an allocator that keeps its pages, and threads that stay awake.
TUNED = {
    "MALLOC_TRIM_THRESHOLD_": str(1 << 32),
    "MALLOC_MMAP_THRESHOLD_": str(1 << 32),
    "OMP_WAIT_POLICY": "active",
}


class Contender:
    def __init__(self, name: str, command: list[str], settings: dict[str, str]) -> None:
        self.name = name
        self.seconds: list[float] = []  # a step's, in each round
        self.loss = 0.0
        self.process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=os.environ | settings,
        )

    def run(self, steps: int) -> float:
        """Returns the seconds that one of the steps took."""
        assert self.process.stdin and self.process.stdout
        self.process.send_signal(signal.SIGCONT)
        print(steps, file=self.process.stdin, flush=True)
        answer = self.process.stdout.readline().split()
        if not answer:
            sys.exit(f"{self.name} ended with status {self.process.wait()}")
        self.process.send_signal(signal.SIGSTOP)
        self.loss = float(answer[1])
        return float(answer[0]) / steps

    def peak_megabytes(self) -> float:
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e6


def report(contenders: list[Contender]) -> float:
    """Prints the table, and returns weft's speed over that of the faster peer."""
    peers = [c for c in contenders if c.name.startswith("PyTorch")]
    best = min(peers, key=lambda c: statistics.median(c.seconds))

    def ratios(contender: Contender) -> list[float]:
        return [theirs / ours for theirs, ours in zip(best.seconds, contender.seconds, strict=True)]

    print(f"| | ms a step | Images/s | Speed against {best.name} (quartiles) | Peak MB | Loss |")
    print("|---|--:|--:|--:|--:|--:|")
    for c in contenders:
        seconds = statistics.median(c.seconds)
        low, middle, high = statistics.quantiles(ratios(c), n=4)
        print(
            f"| {c.name} | {seconds * 1e3:.1f} | {BATCH / seconds:,.0f} "
            f"| {middle:.2f} ({low:.2f} to {high:.2f}) | {c.peak_megabytes():,.0f} | {c.loss:.1f} |"
        )
    return statistics.median(ratios(contenders[0]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=20)
    parser.add_argument("--steps", type=int, default=25, help="in a block")
    parser.add_argument(
        "--engine", action="append", default=[], help="also time weft with this one"
    )
    arguments = parser.parse_args()
    if arguments.rounds < 2 or arguments.steps < 1:
        parser.error("give at least 2 rounds and 1 step")

    build = BENCH.parent / "build"
    subprocess.run([build / "tools/weft", "doctor"], check=True)
    print(f"{'peer':<15}PyTorch {version('torch')}\n", flush=True)
    weft = [str(build / "bench/step")]
    peer = [sys.executable, str(BENCH / "peer_step.py")]
    entries = [
        ("weft", weft, {}),
        *[(f"weft, engine {name}", weft, {"WEFT_CPU_ENGINE": name}) for name in arguments.engine],
        ("PyTorch eager", peer, TUNED),
        ("PyTorch compiled", [*peer, "--compile"], TUNED),
    ]

    contenders: list[Contender] = []
    try:
        for entry in entries:
            contenders.append(Contender(*entry))
            contenders[-1].run(20)  # to warm up, and to compile
        for turn in range(arguments.rounds):
            for contender in contenders[:: 1 if turn % 2 else -1]:
                contender.seconds.append(contender.run(arguments.steps))
        speed = report(contenders)
    finally:
        for contender in contenders:
            contender.process.kill()
    if speed < GOAL:
        sys.exit(f"weft is {speed:.2f} times as fast as PyTorch, and should be at least {GOAL}")


if __name__ == "__main__":
    main()
