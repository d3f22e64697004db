"""The files of a ratings folder: the cases, each system's questions, and their ratings."""

import csv
import random
from collections.abc import Iterable, Sequence
from itertools import cycle
from pathlib import Path
from typing import Annotated, ClassVar, Self

from PIL import Image, ImageOps
from pydantic import BaseModel, BeforeValidator, Field, ValidationError

from kcvqg.errors import KcvqgError, first_problem
from kcvqg_train.data import Row, read_records

FOLDER = Path(__file__).parent / "ratings"
SCALES = ("fluency", "image", "topic", "answer")

Blank = BeforeValidator(lambda value: None if value in ("", "-") else value)
Score = Annotated[int, Field(ge=0, le=5)]


class Line(BaseModel, frozen=True, extra="forbid", str_strip_whitespace=True):
    """A line of the TSV file named `FILE`."""

    FILE: ClassVar[str]
    case: int

    @classmethod
    def parse(cls, values: Sequence[object], place: str) -> Self:
        if len(values) != len(cls.model_fields):
            raise KcvqgError(f"{place}: a value is missing, or there is one too many")
        try:
            return cls.model_validate(dict(zip(cls.model_fields, values, strict=True)))
        except ValidationError as error:
            raise KcvqgError(f"{place}: {first_problem(error)}") from error

    @classmethod
    def read(cls, folder: Path) -> list[Self]:
        path = folder / cls.FILE
        if not path.is_file():
            raise KcvqgError(f"there is no {path}: the order of the steps is cases, questions, pack, merge")
        with path.open(encoding="utf-8-sig", newline="") as file:
            rows = list(csv.reader(file, delimiter="\t"))
        if rows[:1] != [list(cls.model_fields)]:
            raise KcvqgError(f"{path} must start with the columns {', '.join(cls.model_fields)}")
        return [cls.parse(row, f"{path}, line {number}") for number, row in enumerate(rows[1:], 2) if row]

    @classmethod
    def write(cls, folder: Path, lines: Iterable[Self]) -> None:
        rows = [list(cls.model_fields), *(line.model_dump().values() for line in lines)]
        folder.mkdir(parents=True, exist_ok=True)
        with (folder / cls.FILE).open("w", encoding="utf-8", newline="") as file:
            csv.writer(file, delimiter="\t", lineterminator="\n").writerows(rows)


class Case(Line, frozen=True):
    FILE = "cases.tsv"
    photo: str = Field(min_length=1)  # an ID
    topic: str = Field(min_length=1)
    answer: Annotated[str | None, Blank] = None

    def path(self, data: Path) -> Path:
        """The photo, at full size where the data folder has that."""
        for path in (data / "full_size" / f"{self.photo}.jpg", data / "photos" / f"{self.photo}.webp"):
            if path.is_file():
                return path
        raise KcvqgError(f"{data} has no photo {self.photo}: name the folder that holds photos/")

    def open(self, data: Path) -> Image.Image:
        with Image.open(self.path(data)) as image:
            return ImageOps.exif_transpose(image).convert("RGB")


class Asked(Line, frozen=True):
    FILE = "questions.tsv"
    system: str
    question: str


class Rating(Asked, frozen=True):
    FILE = "ratings.tsv"
    fluency: Score
    image: Score
    topic: Score
    answer: Annotated[Score | None, Blank]
    absent: bool  # it names something as being in the photo that is not there


def draw_cases(data: Path, split: str, topics: Sequence[str], count: int, seed: int = 0) -> list[Case]:
    """Cases without answers: the split's full-size photos, then others, with the topics dealt evenly."""
    photos = {row.image.stem for row in read_records(data / f"{split}.jsonl", Row)}
    if not topics or not 0 < count <= len(photos):
        raise KcvqgError(f"give at least one topic, and a count from 1 to {len(photos)}")
    draw, topics = random.Random(seed), list(topics)
    full = sorted(photos & {path.stem for path in data.glob("full_size/*.jpg")})[:count]
    chosen = full + draw.sample(sorted(photos.difference(full)), count - len(full))
    draw.shuffle(chosen)
    draw.shuffle(topics)
    dealt = list(zip(chosen, cycle(topics)))
    draw.shuffle(dealt)
    return [Case(case=number, photo=photo, topic=topic) for number, (photo, topic) in enumerate(dealt, 1)]


def read_questions(folder: Path) -> list[tuple[Case, list[Asked]]]:
    """Each case with one question from every system, in the order of the systems' names."""
    cases, asked = Case.read(folder), sorted(Asked.read(folder), key=lambda line: line.system)
    systems = sorted({line.system for line in asked})
    found = [(case, [line for line in asked if line.case == case.case]) for case in cases]
    for case, lines in found:
        if not lines or [line.system for line in lines] != systems:
            raise KcvqgError(f"case {case.case} lacks one question from each system: ask the cases again")
    return found
