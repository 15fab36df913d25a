"""The 15 corruptions that imagecorruptions-imaug also has, at severity 5 on 500×375, with one thread.

python -m benchmarks.corruptions IMAGE
"""

from functools import partial
from pathlib import Path

import cv2
import numpy as np
import torch
import typer
from imagecorruptions import corrupt

from benchmarks.timing import medians
from graphs.images.reading import read_image
from graphs.support.console import print_table, results
from perturb.corruptions import GROUPS, NAMES, Corruption


def main(path: Path) -> None:
    torch.set_num_threads(1)
    cv2.setNumThreads(1)
    image, rows = read_image(path).resize((500, 375)), []
    for name in (name for name in NAMES if name not in GROUPS["weather2"]):
        works = {"ours": partial(Corruption(name), image), "theirs": partial(corrupt, np.asarray(image), 5, name)}
        times = medians(dict(works), repeats=5)
        rows.append((name, 1000 * times["ours"], 1000 * times["theirs"]))
    ours, theirs = sum(row[1] for row in rows), sum(row[2] for row in rows)
    print_table(["ms", "ours", "imagecorruptions"], [*rows, ("all", ours, theirs)])
    results.print(f"Ours take {ours / theirs:.2f} of the time.")


if __name__ == "__main__":
    typer.run(main)
