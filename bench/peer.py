"""The peer's (PyTorch's) side of a row of table.py. It speaks the protocol of `bench/serve.h`.

Asked to "check", it answers with the relative error between its results and weft's.
"""

import argparse
import os
import sys
import time

import peer_step
import peer_workloads
import torch
from peer_workload import Setting, Workload


def workload_named(name: str, setting: Setting) -> Workload:
    kind, _, size = name.partition(":")
    if kind in ("barlow", "vicreg", "nt_xent", "sigreg") or setting.mode == "lightly":
        import peer_lightly

        if kind == "quick_start":
            return peer_lightly.quick_start(setting)
        if kind == "sigreg":
            return peer_lightly.sigreg(setting)
        return peer_lightly.of_two_views(name, setting)
    if kind == "simclr" or ":" in size:
        import peer_models

        task, _, batch = size.rpartition(":")
        if kind == "simclr":
            return peer_models.simclr(int(batch), setting)
        return peer_models.classifier(kind, task, int(batch), setting)
    return {
        "quick_start": lambda: peer_step.quick_start(setting),
        "chain": lambda: peer_workloads.chain(setting),
        "adamw": lambda: peer_workloads.clip_and_adamw(setting),
        "all_reduce": lambda: peer_workloads.all_reduce(int(size), setting),
        "limit": lambda: peer_workloads.limit(size, setting),
    }[kind]()


def allow_speed(allowed: bool) -> None:
    """Turns on TF32 and cuDNN's autotuning."""
    torch.backends.cudnn.benchmark = allowed
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = allowed


def gap_from_weft(workload: Workload, device: str) -> float:
    """The relative error of the loss or of all other results together, whichever is larger."""
    from safetensors.torch import load_file

    given = load_file(os.environ["WEFT_BENCH_FILE"], device)
    allow_speed(False)
    results = workload.check(given)
    allow_speed(True)
    names = [name.removeprefix("expected.") for name in given if name.startswith("expected.")]
    gaps = []
    for some in filter(
        None, ([n for n in names if n == "loss"], [n for n in names if n != "loss"])
    ):
        ours = torch.cat([results[name].detach().flatten() for name in some]).double()
        wefts = torch.cat([given[f"expected.{name}"].flatten() for name in some]).double()
        gaps.append((ours - wefts).norm() / ours.norm())
    return float(torch.stack(gaps).max())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload")
    parser.add_argument("device", choices=["cpu", "cuda"])
    parser.add_argument("mode")
    parser.add_argument("--bf16", action="store_true")
    arguments = parser.parse_args()
    setting = Setting(arguments.device, arguments.mode, arguments.bf16)
    torch.manual_seed(0)
    allow_speed(True)
    if setting.ranks > 1:
        if setting.device == "cuda":
            torch.cuda.set_device(setting.rank)
        torch.distributed.init_process_group("gloo" if setting.device == "cpu" else "nccl")

    workload = workload_named(arguments.workload, setting)
    for line in sys.stdin:
        request, count = line.split()
        start = time.perf_counter()
        last = torch.zeros(1)
        for _ in range(int(count) if request == "step" else 0):
            last = workload.step()
        result = (
            gap_from_weft(workload, setting.device)
            if request == "check"
            else last.flatten()[0].item()
        )
        print(time.perf_counter() - start, result, flush=True)


if __name__ == "__main__":
    main()
