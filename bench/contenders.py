"""Processes that take turns at a workload, and the flags that the benchmarks share.

A contender runs a block when asked, as `bench/serve.h` describes. The others are stopped
meanwhile, so that their threads, which spin, take no core from it.
"""

import argparse
import contextlib
import os
import select
import signal
import socket
import subprocess
import sys
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

BENCH = Path(__file__).resolve().parent
BUILD = BENCH.parent / "build"
WEFT = BUILD / "tools/weft"
Settings = dict[str, str]  # environment variables
# PyTorch's best settings: an allocator that keeps its pages, and threads that spin.
TUNED = {
    "MALLOC_TRIM_THRESHOLD_": str(1 << 32),
    "MALLOC_MMAP_THRESHOLD_": str(1 << 32),
    "OMP_WAIT_POLICY": "active",
}


class FailedError(Exception):
    """A contender has exited or timed out."""


def ranks_of(count: int) -> list[Settings]:
    """The environment variables for ranks on loopback, with one core each."""
    if count == 1:
        return [{}]
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = str(probe.getsockname()[1])
    shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port, "GLOO_SOCKET_IFNAME": "lo"}
    shared |= {"WORLD_SIZE": str(count), "LOCAL_WORLD_SIZE": str(count), "OMP_NUM_THREADS": "1"}
    return [shared | {"RANK": str(rank), "LOCAL_RANK": str(rank)} for rank in range(count)]


class Contender:
    def __init__(
        self, name: str, words: list[str], settings: Settings, ranks: int = 1, runs: int = 1
    ) -> None:
        """The first word is a script in bench/, or a program in build/bench/."""
        is_script = words[0].endswith(".py")
        program = [sys.executable, BENCH / words[0]] if is_script else [BUILD / "bench" / words[0]]
        self.name = name
        self.runs = runs  # that work at once, each on its own
        self.seconds: list[float] = []  # per iteration, in each round
        self.result = 0.0
        self.processes = [
            subprocess.Popen(
                [*map(str, program), *words[1:]],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
                env=os.environ | settings | rank,
                process_group=0,  # so that a loader's workers stop with it
            )
            for rank in ranks_of(ranks) * runs
        ]

    def send(self, number: signal.Signals) -> None:
        for process in self.processes:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, number)

    def run(self, workload: str, count: int, limit: float | None = None) -> float:
        """Returns the seconds per iteration."""
        self.send(signal.SIGCONT)
        for process in self.processes:
            with contextlib.suppress(BrokenPipeError):  # the missing answer shows that it has ended
                print(workload, count, file=process.stdin, flush=True)
        seconds = 0.0
        for process in reversed(self.processes):
            assert process.stdout
            if not select.select([process.stdout], [], [], limit)[0]:
                raise FailedError(f"{self.name} took more than {limit} s")
            answer = process.stdout.readline().split()
            if not answer:
                raise FailedError(f"{self.name} ended with status {process.wait()}")
            seconds = max(seconds, float(answer[0]))
        self.send(signal.SIGSTOP)
        self.result = float(answer[1])
        return seconds / max(count * self.runs, 1)

    def megabytes(self, field: str = "VmHWM") -> float:
        """The first rank's resident memory: by default its peak, or with VmRSS that of now."""
        status = Path(f"/proc/{self.processes[0].pid}/status").read_text()
        return int(status.split(f"{field}:")[1].split()[0]) * 1024 / 1e6

    def close(self) -> None:
        self.send(signal.SIGKILL)
        for process in self.processes:
            process.wait()
        self.processes = []  # their process IDs may now be reused


def parse(parser: argparse.ArgumentParser, rounds: int, steps: int) -> argparse.Namespace:
    """Adds the shared flags, parses the command line, and prints what is about to be timed."""
    parser.add_argument("--rounds", type=int, default=rounds)
    parser.add_argument("--steps", type=int, default=steps, help="in a block")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--peer-device", choices=["cpu", "cuda"], help="only to rehearse")
    parser.add_argument("--libraries", help="LD_LIBRARY_PATH for weft alone")
    arguments = parser.parse_args()
    if arguments.rounds < 2 or arguments.steps < 1:
        parser.error("give at least 2 rounds and 1 step")
    arguments.peer_device = arguments.peer_device or arguments.device
    arguments.settings = {"LD_LIBRARY_PATH": arguments.libraries} if arguments.libraries else {}

    settings = os.environ | arguments.settings
    if arguments.device == "cpu":  # or it would test the GPUs
        settings["CUDA_VISIBLE_DEVICES"] = ""
    doctor = subprocess.run([WEFT, "doctor"], env=settings, stdout=subprocess.PIPE, text=True)
    arguments.doctor = doctor.stdout
    peer = f"PyTorch {version('torch')}" if find_spec("torch") else "none"
    print(f"{arguments.doctor}{'peer':<15}{peer} on {arguments.peer_device}\n", flush=True)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("stopped"))  # so that no contender is left
    return arguments
