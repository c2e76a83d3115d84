"""A cost model of a training step across ranks. docs/scale.md shows its results.

Each strategy returns the seconds per step. `tools/test --long slow_link` checks them on real runs.
"""

import math
from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Link:
    delay: float  # seconds, one way
    bytes_a_second: float  # that each rank can send

    def exchange(self, ranks: int) -> float:
        """A message is asked for and then sent, at each level of a tree."""
        return 2 * self.delay * math.ceil(math.log2(ranks))

    def transfer(self, size: float, ranks: int) -> float:
        """One gather or one reduce-scatter. An all-reduce is two."""
        return size * (ranks - 1) / ranks / self.bytes_a_second


@dataclass(frozen=True)
class Work:
    seconds: float  # of one rank's step, without communication
    weight_bytes: float
    buckets: int  # which are also the units of sharding
    transfers: int  # in which all the shards are gathered: on the CPU, one for each tensor
    exchanges: int = 1  # of batch norms, the loss and the start of backward
    activation_bytes: float = 0  # that those gather or scatter
    overlap: float = 0  # the fraction of the step during which weights and gradients can travel


def quick_start(seconds: float) -> Work:
    """As counted in its timeline. Its collectives queue behind the buckets, so nothing overlaps."""
    return Work(seconds, 4 * 880_864, 2, 16, exchanges=25, activation_bytes=4 * 128 * 256 * 4)


def in_step(work: Work, link: Link, ranks: int, for_weights: float) -> float:
    waits = work.exchanges * link.exchange(ranks) + link.transfer(work.activation_bytes, ranks)
    return work.seconds + waits + max(0, for_weights - work.overlap * work.seconds)


def replicate(work: Work, link: Link, ranks: int) -> float:
    """Each bucket is compared, scattered and gathered."""
    waits = 3 * work.buckets * link.exchange(ranks)
    return in_step(work, link, ranks, waits + 2 * link.transfer(work.weight_bytes, ranks))


def shard(work: Work, link: Link, ranks: int) -> float:
    """The weights are gathered for each pass, and the gradients scattered."""
    waits = (work.buckets + work.transfers) * link.exchange(ranks)
    return in_step(work, link, ranks, 3 * (waits + link.transfer(work.weight_bytes, ranks)))


def diloco(
    work: Work,
    link: Link,
    workers: int,
    *,
    sync_every: int,
    fragments: int = 1,
    delay: int = 0,
    steps: float = math.inf,
) -> float:
    """A round is four messages to or from the coordinator, and an all-reduce of two more."""

    def a_round(size: float) -> float:
        return 6 * link.delay + 2 * link.transfer(size, workers)

    exposed = max(0, a_round(work.weight_bytes / fragments) - delay * work.seconds)
    closing = a_round(work.weight_bytes) if fragments > 1 or delay > 0 else 0
    # For the last checkpoint a worker sends its weights, two moments, the anchor and its velocity.
    closing += 5 * work.weight_bytes / link.bytes_a_second
    return work.seconds + exposed * fragments / sync_every + closing / steps


GBIT = 1e9 / 8
GPUS = (8, 64, 256, 1024)
INSIDE = Link(2e-6, 200e9)
NETWORKS = {
    "InfiniBand": Link(5e-6, 8 * 400 * GBIT),
    "Ethernet": Link(50e-6, 25 * GBIT),
    "Internet": Link(0.025, 1 * GBIT),
}


def transformer(parameters: float, blocks: int) -> Work:
    """16,384 tokens on each GPU, at 6 operations a weight and 400 TFLOP/s."""
    return Work(6 * parameters * 16_384 / 400e12, 4 * parameters, blocks, blocks, overlap=0.6)


def efficiencies(work: Work, network: Link, gpus: int) -> list[float]:
    """A machine has eight GPUs and one link. In DiLoCo it is a sharded worker."""
    machines = gpus // 8
    inside = [replicate(work, INSIDE, 8), shard(work, INSIDE, 8)]
    if machines == 1:
        return [work.seconds / seconds for seconds in inside]
    across = [replicate(work, network, machines), shard(work, network, machines)]
    worker = replace(work, seconds=inside[1])
    times = [
        *map(max, inside, across),
        diloco(worker, network, machines, sync_every=200, fragments=4, delay=40),
    ]
    return [work.seconds / seconds for seconds in times]


def main() -> None:
    print("| Weights | Network | " + " | ".join(f"{gpus:,} GPUs" for gpus in GPUS) + " |")
    print("|---" * (len(GPUS) + 2) + "|")
    for name, work in {"0.3 B": transformer(0.3e9, 24), "7 B": transformer(7e9, 32)}.items():
        for kind, network in NETWORKS.items():
            cells = [
                " / ".join(f"{100 * share:.0f}" for share in efficiencies(work, network, gpus))
                for gpus in GPUS
            ]
            print(f"| {name} | {kind} | " + " | ".join(cells) + " |")


if __name__ == "__main__":
    main()
