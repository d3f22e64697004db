"""The photos and topics that are timed, the same for every system."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, cycle, islice
from pathlib import Path
from random import Random

import numpy as np
from PIL import Image, ImageOps

from bench.scenarios import Workload
from kcvqg import KcvqgError, Request
from kcvqg.facts_file import REQUIRED
from kcvqg.prompts import plain_topic
from kcvqg_export import DATA
from kcvqg_train.data import written_examples

VGA = 640, 480
SMALLEST_CROP = 0.7  # of a side


def jpeg(image: Image.Image) -> bytes:
    image.save(buffer := io.BytesIO(), "JPEG", quality=90)
    return buffer.getvalue()


def read_photos(folder: Path | None, count: int) -> list[bytes]:
    """The folder's JPEG files in turn or, without one, different VGA crops of the package's three."""
    paths = sorted(path for path in (folder or DATA).iterdir() if path.suffix.lower() in (".jpg", ".jpeg"))
    if not paths:
        raise KcvqgError(f"{folder} has no JPEG files: name a folder with some")
    if folder:
        return list(islice(cycle(map(Path.read_bytes, paths)), count))
    draw = Random(0)

    def crop(path: Path) -> bytes:
        with Image.open(path) as image:
            share = draw.uniform(SMALLEST_CROP, 1)
            left, top = (draw.uniform(0, 1 - share) * side for side in image.size)
            box = left, top, left + share * image.width, top + share * image.height
            return jpeg(ImageOps.fit(image.crop(box), VGA))

    return list(map(crop, islice(cycle(paths), count)))


def topics() -> Iterator[str]:
    """All different, and enough for any run: the training examples' topics, then pairs of them."""
    names = sorted({plain_topic(example.topic) for example in written_examples()})
    Random(0).shuffle(names)
    pairs = (f"{first} and {second}" for second in names for first in names if first != second)
    return chain(names, pairs)


def make_workload(folder: Path | None, count: int, warm_up: int = 2, *, decoded: bool = False) -> Workload:
    """`warm_up` requests are asked one by one, and as many together."""
    files = read_photos(folder, count)
    images = [np.asarray(Image.open(io.BytesIO(each)).convert("RGB")) if decoded else each for each in files]
    unused = topics()
    single, batch, (first, *others) = (
        list(map(Request, cycle(images), islice(unused, size))) for size in (count, count, 1 + 2 * warm_up)
    )
    return Workload(first, others, single, batch)


def write_facts(path: Path, rows: Iterable[Sequence[str]]) -> Path:
    """A facts file, from rows of object, topic and fact."""
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([REQUIRED, *rows])
    return path
