"""A picture of why a question was asked: the attention over the photo, the objects and the scored facts."""

import sys
import tempfile
import textwrap
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps
from PIL.PngImagePlugin import PngInfo

from kcvqg.errors import KcvqgError
from kcvqg.images import read_frame
from kcvqg.records import Question

PHOTO, COLUMN, MARGIN, SCORE = 720, 560, 24, 72  # pixels: the photo's long side, the text, gaps, a score
INK, FAINT, ACCENT, TRACK = "#1a1a1a", "#595959", "#c2410c", "#e5e5e5"
SOFTWARE = "kcvqg ask --explain"  # marks the files that may be replaced
# Pillow finds these among the system's fonts. Its own font has little more than ASCII.
FONTS = (
    "DejaVuSans.ttf",
    "NotoSans-Regular.ttf",
    "NotoSansCJK-Regular.ttc",
    "Arial Unicode.ttf",
    "arial.ttf",
)


@dataclass(frozen=True)
class Paragraph:
    text: str
    size: int = 18
    color: str = INK
    gap: int = 6  # above it
    score: float | None = None


def check_destination(out: Path, photo: Path) -> None:
    """Only an earlier explanation is replaced, so no slip of the arguments can cost a photo or other file."""
    if out.suffix.lower() != ".png":
        raise KcvqgError(f"--explain writes a PNG file: give it a name that ends in .png, not {out}")
    if photo.exists() and not photo.is_file():
        raise KcvqgError(f"--explain reads the photo twice, so it must be a file, which {photo} is not")
    if out.exists() and photo.exists() and out.samefile(photo):
        raise KcvqgError(f"{out} is the photo itself: give --explain another name")
    if out.exists() and not _replaceable(out):
        raise KcvqgError(f"{out} exists and is no earlier explanation: give --explain another name")
    try:
        with out.open("ab") if out.exists() else tempfile.TemporaryFile(dir=out.resolve().parent):
            pass
    except OSError as error:
        raise KcvqgError(f"cannot write {out} ({error.strerror}): give --explain another place") from error


def write_explanation(out: Path, photo: Path, request: str, questions: Sequence[Question]) -> None:
    """`questions` come from one request, so they share their attention, objects and candidates."""
    left = attention_over(photo, questions[0].attention)
    right = text_column(list(_paragraphs(request, questions)))
    page = Image.new(
        "RGB", (left.width + COLUMN + 3 * MARGIN, max(left.height, right.height) + 2 * MARGIN), "white"
    )
    page.paste(left, (MARGIN, MARGIN))
    page.paste(right, (left.width + 2 * MARGIN, MARGIN))
    mark = PngInfo()
    mark.add_text("Software", SOFTWARE)
    page.save(out, "PNG", pnginfo=mark)


def attention_over(photo: Path, attention: np.ndarray) -> Image.Image:
    """The tower sees the photo squashed to a square, so its grid is stretched back over all of it."""
    picture = Image.fromarray(read_frame(photo, PHOTO // 2, keep=sys.maxsize).pixels)
    width, height = (max(1, round(side * PHOTO / max(picture.size))) for side in picture.size)
    picture = picture.resize((width, height), Image.Resampling.LANCZOS)
    heat = Image.fromarray((255 * attention / attention.max()).astype(np.uint8))
    heat = heat.resize(picture.size, Image.Resampling.BICUBIC)
    return Image.blend(picture, ImageOps.colorize(heat, "#000020", "#ffff60", "#ff3000"), 0.5)


def text_column(paragraphs: Sequence[Paragraph]) -> Image.Image:
    blocks = list(map(_block, paragraphs))
    column, top = Image.new("RGB", (COLUMN, sum(block.height for block in blocks))), 0
    for block in blocks:
        column.paste(block, (0, top))
        top += block.height
    return column


def typeset(text: str, size: int, width: int) -> tuple[ImageFont.FreeTypeFont, list[str]]:
    """The font that has most of the text's characters, and lines of at most `width` pixels in it."""
    text = unicodedata.normalize("NFC", " ".join(text.split()))
    font, missing = min(
        ((font, _missing(font, text)) for font in _fonts(size)), key=lambda pair: len(pair[1])
    )
    text = text.translate({ord(character): _spelled(character) for character in missing})
    average = int(len(text) * width / max(font.getlength(text), 1))  # characters in a full line
    attempts = (textwrap.wrap(text, letters) for letters in range(average + 2, 0, -1))
    return font, next(lines for lines in attempts if all(font.getlength(line) <= width for line in lines))


def _replaceable(out: Path) -> bool:
    if not out.is_file():
        return False
    with suppress(OSError, Image.DecompressionBombError), Image.open(out, formats=["PNG"]) as image:
        return image.info.get("Software") == SOFTWARE
    return not out.stat().st_size  # as from mktemp


def _paragraphs(request: str, questions: Sequence[Question]) -> Iterator[Paragraph]:
    def heading(text: str) -> Paragraph:
        return Paragraph(text, 15, FAINT, 22)

    first, several = questions[0], len(questions) > 1
    yield Paragraph(request, 15, FAINT, 0)
    for number, question in enumerate(questions, 1):
        yield Paragraph(f"{number}. {question.text}" if several else question.text, 24)
        if question.answer:
            yield Paragraph(f"Answer: {question.answer}", gap=0)
    yield heading("Objects, best first")
    yield Paragraph(", ".join(first.objects))
    yield heading("Facts, by the discriminator's score")
    for candidate in first.candidates:
        users = [str(n) for n, question in enumerate(questions, 1) if question.knowledge == candidate.fact]
        mark = "" if not users else f" (used in {', '.join(users)})" if several else " (used)"
        yield Paragraph(
            (candidate.fact or "No knowledge") + mark, 18, ACCENT if users else INK, 10, candidate.score
        )
    yield heading("Attention")
    yield Paragraph(
        f"From dark through red to yellow. The strongest patch has {first.attention.max():.1%} of it; "
        f"spread evenly, each would have {1 / first.attention.size:.1%}."
    )


def _block(paragraph: Paragraph) -> Image.Image:
    indent, leading = 0 if paragraph.score is None else SCORE, round(1.4 * paragraph.size)
    font, lines = typeset(paragraph.text, paragraph.size, COLUMN - indent)
    block = Image.new("RGB", (COLUMN, paragraph.gap + leading * len(lines)), "white")
    draw, baseline = ImageDraw.Draw(block), paragraph.gap + paragraph.size
    for row, line in enumerate(lines):
        draw.text((indent, baseline + row * leading), line, paragraph.color, font, "ls")
    if paragraph.score is not None:
        draw.text((0, baseline), f"{paragraph.score:.0%}", paragraph.color, font, "ls")
        for share, color in ((1, TRACK), (paragraph.score, paragraph.color)):
            draw.line((0, baseline + 4, share * (SCORE - 16), baseline + 4), color, 3)
    return block


@cache
def _fonts(size: int) -> list[ImageFont.FreeTypeFont]:
    found = []
    for name in FONTS:
        with suppress(OSError):
            found.append(ImageFont.truetype(name, size))
    own = ImageFont.load_default(size)
    assert isinstance(own, ImageFont.FreeTypeFont)  # it is whenever a size is given
    return [*found, own]


def _missing(font: ImageFont.FreeTypeFont, text: str) -> set[str]:
    """Those that it would draw as the empty box, which is what it draws for a noncharacter."""
    box = bytes(font.getmask("\uffff"))
    return {each for each in set(text) if each != " " and bytes(font.getmask(each)) == box}


def _spelled(character: str) -> str:
    """Without its accent, or else by its number."""
    return (
        unicodedata.normalize("NFKD", character).encode("ascii", "ignore").decode()
        or f"<U+{ord(character):04X}>"
    )
