"""The blind pack that a rater gets, and the way back from the rater's scores to the systems."""

import random
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from string import ascii_uppercase

from PIL import Image, ImageDraw, ImageFont, ImageOps

from bench.cases import FOLDER, Asked, Case, Rating, read_questions
from kcvqg.errors import KcvqgError

COLUMNS, ROWS = 3, 2
CELL, MARGIN, LABEL = 420, 4, 32  # pixels: a sheet stays near the 1.2 million that vision models take whole


@dataclass(frozen=True)
class Sheet:
    name: str
    cases: Sequence[tuple[Case, dict[str, Asked]]]  # the questions by letter

    def text(self) -> str:
        blocks = [f"Photos: {self.name}.png. Write the scores to {self.name}.scores, as RUBRIC.md says."]
        for case, lettered in self.cases:
            given = f"given answer: {case.answer}" if case.answer else "no given answer"
            questions = (f"{letter}: {line.question}" for letter, line in lettered.items())
            blocks.append("\n".join([f"Photo {case.case}; topic: {case.topic}; {given}", *questions]))
        return "\n\n".join(blocks) + "\n"

    def picture(self, data: Path) -> Image.Image:
        sheet = Image.new("RGB", (COLUMNS * CELL, ROWS * (CELL + LABEL)), "white")
        font, side = ImageFont.load_default(LABEL - 2 * MARGIN), CELL - 2 * MARGIN
        for index, (case, _) in enumerate(self.cases):
            left, top = index % COLUMNS * CELL + MARGIN, index // COLUMNS * (CELL + LABEL)
            ImageDraw.Draw(sheet).text((left, top + MARGIN), f"Photo {case.case}", "black", font)
            photo = ImageOps.contain(case.open(data), (side, side), Image.Resampling.LANCZOS)
            sheet.paste(photo, (left, top + LABEL))
        return sheet

    def ratings(self, pack: Path) -> list[Rating]:
        shown, path = pack / f"{self.name}.txt", pack / f"{self.name}.scores"
        if not shown.is_file() or shown.read_text("utf-8") != self.text():
            raise KcvqgError(
                f"{shown} does not hold the current questions: write a new pack and have it rated"
            )
        if not path.is_file():
            raise KcvqgError(f"there is no {path}: have that sheet rated")
        waiting = {
            (str(case.case), letter): (case, line)
            for case, lettered in self.cases
            for letter, line in lettered.items()
        }
        ratings = []
        for number, text in enumerate(path.read_text("utf-8-sig").splitlines(), 1):
            words, place = text.split(), f"{path}, line {number}"
            if not words:
                continue
            if (key := (words[0], "".join(words[1:2]))) not in waiting:
                raise KcvqgError(f"{place}: {' '.join(key)} is not on this sheet, or is rated twice")
            case, line = waiting.pop(key)
            rating = Rating.parse([line.case, line.system, line.question, *words[2:]], place)
            if (rating.answer is None) != (case.answer is None):
                raise KcvqgError(f"{place}: score the answer where one is given, and write - elsewhere")
            ratings.append(rating)
        if waiting:
            raise KcvqgError(f"{path} has no line for {', '.join(map(' '.join, waiting))}: have those rated")
        return sorted(ratings, key=lambda rating: (rating.case, rating.system))


def _sheets(folder: Path) -> list[Sheet]:
    cases = []
    for case, lines in read_questions(folder):
        shuffled = random.Random(f"{case.case} {case.photo}").sample(lines, len(lines))
        cases.append((case, dict(zip(ascii_uppercase, shuffled, strict=False))))
    size = COLUMNS * ROWS
    return [
        Sheet(f"sheet-{number:02}", cases[start : start + size])
        for number, start in enumerate(range(0, len(cases), size), 1)
    ]


def write_pack(pack: Path, data: Path, folder: Path = FOLDER) -> int:
    """Writes the rubric and the sheets, with no system's name and no key. Returns the number of sheets."""
    if pack.exists() and any(pack.iterdir()):
        raise KcvqgError(f"{pack} is not empty, and old scores would pass for new ones: name another folder")
    sheets = _sheets(folder)
    pictures = [sheet.picture(data) for sheet in sheets]  # first, so that a missing photo leaves no half pack
    pack.mkdir(parents=True, exist_ok=True)
    shutil.copy(FOLDER / "RUBRIC.md", pack)
    for sheet, picture in zip(sheets, pictures, strict=True):
        picture.save(pack / f"{sheet.name}.png")
        (pack / f"{sheet.name}.txt").write_text(sheet.text(), "utf-8")
    return len(sheets)


def merge_pack(pack: Path, folder: Path = FOLDER) -> int:
    """Replaces ratings.tsv if every current question has a valid rating. Returns the number of ratings."""
    ratings = [rating for sheet in _sheets(folder) for rating in sheet.ratings(pack)]
    Rating.write(folder, ratings)
    return len(ratings)
