"""How many altered copies `weft similar` finds at its default threshold, and what else it joins.

Usage: duplicates.py WEFT PHOTOS WEIGHTS...
PHOTOS is a folder of photographs, of which no two show the same scene.
"""

import csv
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from PIL import Image

KINDS = ["resized", "recompressed", "cropped", "all"]


def write_copies(photo: Path, stem: Path) -> None:
    whole = Image.open(photo).convert("RGB")
    whole.thumbnail((800, 800))
    width, height = whole.size
    box = (width * 3 // 100, height * 7 // 100, width * 93 // 100, height * 97 // 100)
    cropped = whole.crop(box)
    whole.save(f"{stem}-original.jpg", quality=95)
    whole.reduce(2).save(f"{stem}-resized.jpg", quality=95)
    whole.save(f"{stem}-recompressed.jpg", quality=40)
    cropped.save(f"{stem}-cropped.jpg", quality=95)
    cropped.reduce(2).save(f"{stem}-all.jpg", quality=70)


def measure(weft: str, weights: str, folder: Path, count: int) -> str:
    out = folder / "groups.csv"
    command = [weft, "similar", "--weights", weights, f"--data={folder / 'copies'}", f"--out={out}"]
    printed = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    with out.open() as file:
        group = {Path(row["path"]).stem: row["group"] for row in csv.DictReader(file)}
    cells = [weights, re.findall(r"similarity of (\S+)", printed)[0]]
    for kind in KINDS:
        found = sum(group.get(f"{i}-{kind}") == group.get(f"{i}-original", 0) for i in range(count))
        cells.append(f"{100 * found / count:.0f}%")
    photos: dict[str, set[str]] = {}
    for name, number in group.items():
        photos.setdefault(number, set()).add(name.split("-")[0])
    mixed = {photo for members in photos.values() if len(members) > 1 for photo in members}
    return " | ".join([*cells, str(len(mixed))])


def main() -> None:
    weft, source, *models = sys.argv[1:]
    photos = sorted(Path(source).iterdir())
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "copies").mkdir()
        for number, photo in enumerate(photos):
            write_copies(photo, folder / "copies" / str(number))
        print(" | ".join(["weights", "threshold", *KINDS, f"wrongly joined, of {len(photos)}"]))
        for weights in models:
            print(measure(weft, weights, folder, len(photos)), flush=True)


if __name__ == "__main__":
    main()
