"""Times memory-bound kernels, as fractions of the bandwidth of a plain copy in PyTorch."""

import argparse
import statistics
from contextlib import closing

from contenders import TUNED, Contender, parse

# Each workload's name in the table, and how often weft must read or write an array of the size.
WORKLOADS = {
    "relu": ("ReLU", 2),
    "add": ("Sum of two tensors", 3),
    "scale": ("Product with a factor for each channel", 2),
    "sum": ("Sum of all elements", 1),
    "softmax": ("Softmax over rows of 1,024", 2),
    "norm": ("Batch norm and ReLU", 3),
    "norm_backward": ("The same, forward and backward", 8),
    "adamw": ("AdamW", 7),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=1024, help="of 256 KiB each")
    arguments = parse(parser, rounds=7, steps=50)
    images, steps = str(arguments.images), arguments.steps
    gigabytes = arguments.images * 64 * 32 * 32 * 4 / 1e9
    weft = Contender("weft", ["kernels", images, arguments.device], arguments.settings)
    peer = Contender("PyTorch", ["peer_kernels.py", images, arguments.peer_device], TUNED)

    print("| | ms | GB/s | Share of a copy's GB/s | Speed against PyTorch eager |")
    print("|---|--:|--:|--:|--:|")
    with closing(weft), closing(peer):
        for name, (label, passes) in WORKLOADS.items():
            rounds = [
                (weft.run(name, steps), peer.run(name, steps), peer.run("copy", steps))
                for _ in range(arguments.rounds + 1)
            ][1:]  # the first warms up
            seconds = statistics.median(ours for ours, _, _ in rounds)
            share = statistics.median(passes / 2 * copy / ours for ours, _, copy in rounds)
            speed = statistics.median(theirs / ours for ours, theirs, _ in rounds)
            print(
                f"| {label} | {seconds * 1e3:.3f} | {passes * gigabytes / seconds:,.0f} "
                f"| {share:.0%} | {speed:.2f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
