"""The rows of the benchmark, and the work that each needs."""

from dataclasses import dataclass
from functools import partial


@dataclass(frozen=True)
class Row:
    key: str  # for --rows
    title: str
    workload: str
    peer: str = "PyTorch"
    modes: tuple[str, ...] = ("eager", "compiled")  # of the peer, whose fastest counts
    flops: float = 0  # of the matmuls and convolutions, by the algorithms that weft uses
    traffic: float = 0  # the bytes that must be read or written, if it is memory-bound
    ranks: int = 1
    runs: int = 1  # of weft at once, on the same cores; the baseline is then one run alone
    bf16: bool = False
    tolerance: float = 1e-3  # of the relative error between the two sides' results
    needs: str = "torch"  # the peer's package


# A ReLU whose input rounds to the other side of 0 changes a gradient by more than rounding.
step = partial(Row, tolerance=2e-2)
EAGER = ("eager",)


def quick_start_flops() -> float:
    """A matmul takes 2 operations for each multiplication, and backward has two more matmuls."""
    first = 14 * 14 * 32 * 9
    rest = 7 * 7 * 64 * 32 * 9 + 4 * 4 * 128 * 64 * 9 + 2048 * 256 + 2 * 256 * 512
    return 256 * (4 * first + 6 * rest)


def resnet_multiplications(depth: int, winograd: bool) -> float:
    """For one image. Of its 13 convolutions of 3 by 3 with stride 1, Winograd does 16 in 36."""
    whole, side = {18: (555.4e6, 32), 50: (4089e6, 56)}[depth]
    return whole - winograd * 13 * side * side * 64 * 64 * 9 * 20 / 36


def vit_multiplications(width: int, side: int, patch: int) -> float:
    """Of the last block, only the keys and values are needed for all tokens."""
    tokens = 1 + (side // patch) ** 2
    block = tokens * (12 * width * width + 2 * tokens * width)
    return 11 * block + 2 * tokens * width * width + 3 * side * side * width


def full_size_rows(on_cpu: bool, batch: int, bf16: bool) -> list[Row]:
    """At 224 by 224."""
    resnet = batch * resnet_multiplications(50, winograd=on_cpu and not bf16)
    vit = batch * vit_multiplications(384, 224, 16)
    pairs = max(batch // 2, 2)
    rows = [
        ("resnet50", "ResNet-50, AdamW", f"resnet50:adamw:{batch}", 6 * resnet),
        ("vits", "ViT-S/16, AdamW", f"vit_small:adamw:{batch}", 6 * vit),
        ("simclr", "SimCLR from JPEGs", f"simclr:{pairs}", 6 * resnet * 2 * pairs / batch),
        ("lars", "ResNet-50, LARS", f"resnet50:lars:{batch}", 6 * resnet),
        ("resnet50-infer", "ResNet-50, inference", f"resnet50:inference:{batch}", 2 * resnet),
        ("vits-infer", "ViT-S/16, inference", f"vit_small:inference:{batch}", 2 * vit),
    ]
    return [
        Row(
            key + "-bf16" * bf16,
            f"{title}, {'bf16' if bf16 else 'f32'}",
            workload,
            flops=flops,
            bf16=bf16,
            tolerance=1e-3 if key.startswith("vits") or key.endswith("infer") else 2e-2,
            needs="timm" if key.startswith("vits") else "torchvision",
        )
        for key, title, workload, flops in rows
    ]


def other_size_rows() -> list[Row]:
    """For the CPU: shapes that nothing was tuned for, and the rivals in inference."""
    resnet = partial(step, needs="torchvision")
    onnx = partial(Row, peer="ONNX Runtime", modes=("onnx",), needs="onnxruntime")
    sizes = [(224, 5), (97, 13), (64, 50)]
    return [
        onnx("resnet50-onnx", "ResNet-50, inference, f32", "resnet50:inference:16"),
        onnx("vits-onnx", "ViT-S/16, inference, f32", "vit_small:inference:16"),
        onnx("single-onnx", "ResNet-50, inference of one image", "resnet50:inference:1"),
        *(
            resnet(
                f"resnet{side}", f"ResNet-18, {n} images of {side}", f"resnet18-{side}:adamw:{n}"
            )
            for side, n in sizes
        ),
        Row("twice", "Two quick starts at once", "quick_start", "one run alone", (), runs=2),
    ]


def small_image_rows(on_cpu: bool) -> list[Row]:
    batch = 64 if on_cpu else 256
    quick = partial(step, workload="quick_start", flops=quick_start_flops())
    resnet = partial(step, workload=f"resnet18:adamw:{batch}", needs="torchvision")
    in_f32, in_bf16 = (6 * batch * resnet_multiplications(18, winograd=w) for w in (on_cpu, False))
    vit = 6 * batch * vit_multiplications(192, 32, 4)
    return [
        quick("quick", "The quick start's step"),
        quick("lightly", "The same", peer="lightly", modes=("lightly",), needs="lightly"),
        resnet("resnet", "ResNet-18's step", flops=in_f32),
        step("vit", "ViT-tiny's step", f"vit_tiny:adamw:{batch}", flops=vit, needs="timm"),
        quick("ranks", "The quick start on 2 ranks", peer="DDP", modes=EAGER, ranks=2),
        quick("quick16", "The quick start's step in bf16", bf16=True),
        resnet("resnet16", "ResNet-18's step in bf16", flops=in_bf16, bf16=True),
    ]


def component_rows() -> list[Row]:
    def grams(width: int) -> float:
        return 4 * 2 * 256 * 256 * width

    loss = partial(Row, peer="lightly", needs="lightly")
    reduce = partial(Row, modes=EAGER, ranks=2)
    return [
        Row("chain", "A chain of 10,000 small ops", "chain", modes=EAGER),
        Row("libtorch", "The same", "chain", "LibTorch", ("libtorch",)),
        loss("barlow", "Barlow Twins, 256 by 2,048", "barlow:2048", flops=grams(2048)),
        loss("barlow8", "The same, by 8,192", "barlow:8192", flops=grams(8192)),
        loss("vicreg", "VICReg, 256 by 2,048", "vicreg", flops=grams(2048)),
        loss("ntxent", "NT-Xent, 4,096 by 128", "nt_xent", flops=4 * 8192**2 * 128),
        loss("sigreg", "SIGReg, 256 by 512", "sigreg", flops=4 * 256 * 512 * 1024),
        Row("attention", "Attention, 2,048 tokens", "attention:2048", flops=14 * 12 * 64 * 2048**2),
        Row(
            "lstm256", "LSTM, 32 by 64 by 256", "lstm:256:32", modes=EAGER, flops=88 * 2048 * 256**2
        ),
        Row("lstm64", "LSTM, 8 by 64 by 64", "lstm:64:8", modes=EAGER, flops=88 * 512 * 64**2),
        Row("adamw", "Clipping and AdamW, 25 million", "adamw", modes=EAGER, traffic=800e6),
        reduce("reduce4K", "All-reduce of 4 KiB", f"all_reduce:{4 << 10}"),
        reduce("reduce1M", "All-reduce of 1 MiB", f"all_reduce:{1 << 20}"),
        reduce("reduce32M", "All-reduce of 32 MiB", f"all_reduce:{32 << 20}"),
    ]


def rows_for(on_cpu: bool, batch: int) -> list[Row]:
    """The most important come first, since GPU time may run out. On a GPU, f32 halves the batch."""
    narrow = full_size_rows(on_cpu, batch, bf16=True)
    wide = full_size_rows(on_cpu, batch if on_cpu else max(batch // 2, 1), bf16=False)
    quick, *small = small_image_rows(on_cpu)
    if on_cpu:
        return [*wide, *narrow, quick, *small, *other_size_rows(), *component_rows()]
    return [*narrow[:3], quick, *narrow[3:], *wide, *small, *component_rows()]
