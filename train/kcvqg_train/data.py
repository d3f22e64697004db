"""Reading training data: the user's JSON Lines files and the package's model-written examples."""

import csv
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, TypeVar

from pydantic import BaseModel, BeforeValidator, Field, ValidationError

from kcvqg.errors import KcvqgError, first_problem
from kcvqg.prompts import plain_topic, sentence

GENERAL_TOPIC = "general"  # for rows that have none
EXAMPLES = Path(__file__).parent / "examples"

_PERSON = re.compile(
    r"\b(m[ae]n|wom[ae]n|boy|girl|person|people|guy|lad(y|ie)|child(ren)?|kid|bab(y|ie)|he|she|his|her|player"
    r"|skier|surfer|rider|skater|batter|someone|anyone|everyone)s?\b"
)
_TRAIT = re.compile(
    r"\b(skin|hair\w*|bald\w*|beard\w*|eyes? colou?r|colou?r .*eyes|fat|thin|skinny|slim|overweight|obese"
    r"|weigh\w*|how (old|tall)|age|body|breasts?|attractive|pretty|ugly|handsome|muscular|sick|ill|disabled"
    r"|handicapped|(what|which|same) race|race (is|of|are)|asian|african|country .* from)\b"
    r"|^(is|are) .*\b(black|white|healthy|in shape|teeth|(young|old|male|female)( \w+)?)\W*$"
)
_ALWAYS = re.compile(
    r"\b(gender\w*|sex\w*|ethnic\w*|nationalit\w*|racial|caucasian|religio\w*|pregnant|gay|male or|female or"
    r"|(man|men|boys?|girls?|woman|women) or (an? )?(man|men|boys?|girls?|woman|women)"
    r"|(is|are) (this|that|it|the \w+|these|they)( all)? (an? )?(male|female|man|woman|boy|girl)s?\W*$)"
)

Texts = Annotated[
    tuple[str, ...], BeforeValidator(lambda value: [value] if isinstance(value, str) else value or ())
]


class Record(BaseModel, frozen=True, coerce_numbers_to_str=True, str_strip_whitespace=True):
    image: Path


class Row(Record, frozen=True):
    """A question about a photo."""

    question: str = Field(pattern=r"\w", max_length=400)
    answer: str | None = Field(None, max_length=200)
    topic: str | None = Field(None, max_length=200)
    subject: str | None = Field(None, max_length=200)
    facts: Texts = ()

    @property
    def plain_topic(self) -> str:
        return plain_topic(self.topic or self.subject or "") or GENERAL_TOPIC

    @property
    def true_facts(self) -> list[str]:
        """Written as the LLM's are, so that capitals and periods do not give them away."""
        return [sentence(fact, ".") for fact in self.facts if fact]


class Label(Record, frozen=True):
    objects: Texts = ()
    captions: Texts = ()


@dataclass(frozen=True)
class Example:
    object: str
    topic: str
    fact: str
    question: str
    answer: str


R = TypeVar("R", bound=Record)


def read_records(path: Path, kind: type[R]) -> list[R]:
    """Each `image` is taken relative to the file's folder."""
    try:
        lines = path.read_text("utf-8-sig").split("\n")
    except UnicodeDecodeError as error:
        raise KcvqgError(f"{path} is not UTF-8 text ({error.reason}): save it as UTF-8") from error
    records = []
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            record = kind.model_validate_json(line)
        except ValidationError as error:
            raise KcvqgError(f"{path}, line {number}: {first_problem(error)}") from error
        image = path.parent.resolve() / record.image
        if not image.is_file():
            raise KcvqgError(f"{path}, line {number}: there is no photo at {image}")
        records.append(record.model_copy(update={"image": image}))
    if not records:
        raise KcvqgError(f"{path} has no rows: give one JSON object on each line")
    return records


def is_personal(question: str) -> bool:
    """Whether it asks about a person's body, gender, origin, religion or health."""
    text = question.lower()
    return bool(_ALWAYS.search(text) or (_PERSON.search(text) and _TRAIT.search(text)))


def written_examples() -> list[Example]:
    examples = []
    for path in sorted(EXAMPLES.glob("*.tsv")):
        with path.open(encoding="utf-8", newline="") as file:
            examples += [
                Example(**row) for row in csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE)
            ]
    return examples
