"""The rows of the benchmark, and the work that each needs."""

from dataclasses import dataclass
from functools import partial


@dataclass(frozen=True)
class Row:
    key: str  # for --rows
    title: str
    workload: str
    goal: float
    peer: str = "PyTorch"
    modes: tuple[str, ...] = ("eager", "compiled")  # of the peer, whose fastest counts
    flops: float = 0  # of the products that weft does, convolutions counted directly
    traffic: float = 0  # the bytes that must be read or written, where memory is the limit
    ranks: int = 1
    bf16: bool = False
    tolerance: float = 1e-3  # of the gap between the two sides' results


def quick_start_flops() -> float:
    """A product takes 2 operations for each multiplication, and backward has two more products."""
    first = 14 * 14 * 32 * 9
    rest = 7 * 7 * 64 * 32 * 9 + 4 * 4 * 128 * 64 * 9 + 2048 * 256 + 2 * 256 * 512
    return 256 * (4 * first + 6 * rest)


def rows_for(batch: int) -> list[Row]:
    quick = quick_start_flops()
    resnet = 6 * batch * 555.4e6
    vit = 6 * batch * 12 * 65 * (12 * 192 * 192 + 2 * 65 * 192)

    def grams(width: int) -> float:
        return 4 * 2 * 256 * 256 * width

    # A ReLU whose input rounds to the other side of 0 changes a gradient by more than rounding.
    step = partial(Row, tolerance=2e-2)
    eager = ("eager",)
    return [
        step("quick", "The quick start's step", "quick_start", 2, flops=quick),
        step(
            "lightly", "The same", "quick_start", 6, flops=quick, peer="lightly", modes=("lightly",)
        ),
        step("resnet", "ResNet-18's step", "resnet18", 1.5, flops=resnet),
        step("vit", "ViT-tiny's step", "vit_tiny", 1.3, flops=vit),
        step(
            "ranks",
            "The quick start on 2 ranks",
            "quick_start",
            2,
            flops=quick,
            peer="DDP",
            modes=eager,
            ranks=2,
        ),
        step("quick16", "The quick start's step in bf16", "quick_start", 2, bf16=True),
        step("resnet16", "ResNet-18's step in bf16", "resnet18", 1.5, bf16=True),
        Row("chain", "A chain of 10,000 small ops", "chain", 10, modes=eager),
        Row("libtorch", "The same", "chain", 5, "LibTorch", ("libtorch",)),
        Row("barlow", "Barlow Twins, 256 by 2,048", "barlow:2048", 6, "lightly", flops=grams(2048)),
        Row("barlow8", "The same, by 8,192", "barlow:8192", 40, "lightly", flops=grams(8192)),
        Row("vicreg", "VICReg, 256 by 2,048", "vicreg", 8, "lightly", flops=grams(2048)),
        Row("ntxent", "NT-Xent, 4,096 by 128", "nt_xent", 6, "lightly", flops=4 * 8192**2 * 128),
        Row("sigreg", "SIGReg, 256 by 512", "sigreg", 3, "lightly", flops=4 * 256 * 512 * 1024),
        Row(
            "adamw", "Clipping and AdamW, 25 million", "adamw", 1.3, modes=eager, traffic=8 * 100e6
        ),
        *(
            Row(
                f"reduce{name}",
                f"All-reduce of {name[:-1]} {name[-1]}iB",
                f"all_reduce:{size}",
                goal,
                "PyTorch",
                eager,
                ranks=2,
            )
            for name, size, goal in (
                ("4K", 4 << 10, 1),
                ("1M", 1 << 20, 1.2),
                ("32M", 32 << 20, 1.2),
            )
        ),
    ]
