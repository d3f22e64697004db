"""Reading training data: the user's JSON Lines files and the package's model-written examples."""

import csv
import gzip
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, ValidationError

from kcvqg.errors import KcvqgError, first_problem
from kcvqg.prompts import AIM, plain_topic, sentence
from kcvqg.triplets import MASK, Triplet, relation_named

GENERAL_TOPIC = "general"  # for rows that have none
EXAMPLES = Path(__file__).parent / "examples"

Texts = Annotated[
    tuple[str, ...], BeforeValidator(lambda value: [value] if isinstance(value, str) else value or ())
]


def _known_relation(triplet: Triplet) -> Triplet:
    try:
        return triplet._replace(relation=relation_named(triplet.relation))
    except KcvqgError as error:
        raise ValueError(error) from error


class Record(BaseModel, frozen=True, coerce_numbers_to_str=True, str_strip_whitespace=True):
    objects: Texts = ()


class TextRow(Record, frozen=True):
    """A question about a photo that is not at hand."""

    question: str = Field(pattern=r"\w", max_length=400)
    answer: str | None = Field(None, max_length=200)
    topic: str | None = Field(None, max_length=200)
    subject: str | None = Field(None, max_length=200)
    facts: Texts = ()
    triplet: Annotated[Triplet, AfterValidator(_known_relation)] | None = None
    masked: Literal["head", "tail"] | None = None  # the end of the triplet that answers the question

    @property
    def masked_triplet(self) -> Triplet | None:
        return self.triplet._replace(**{self.masked: MASK}) if self.triplet and self.masked else None

    @property
    def plain_topic(self) -> str:
        return plain_topic(self.topic or self.subject or "") or GENERAL_TOPIC

    @property
    def true_facts(self) -> list[str]:
        """Written as the LLM's are, so that capitals and periods do not give them away."""
        return [sentence(fact, ".") for fact in self.facts if fact]


class Row(TextRow, frozen=True):
    image: Path


class Label(Record, frozen=True):
    image: Path
    captions: Texts = ()


@dataclass(frozen=True)
class Example:
    object: str
    topic: str
    fact: str
    question: str
    answer: str
    exhibit: bool = False  # a label's fact, perhaps of an invented exhibit, which the LLM must not learn


R = TypeVar("R", bound=Record)


def read_records(path: Path, kind: type[R]) -> list[R]:
    """Each `image` is taken relative to the file's folder."""
    try:
        with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8-sig") as file:
            lines = list(file)
    except UnicodeDecodeError as error:
        raise KcvqgError(f"{path} is not UTF-8 text ({error.reason}): save it as UTF-8") from error
    except (EOFError, gzip.BadGzipFile) as error:
        raise KcvqgError(f"{path} is not a whole gzip file ({error})") from error
    folder, records = path.parent.resolve(), []
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            record = kind.model_validate_json(line)
        except ValidationError as error:
            raise KcvqgError(f"{path}, line {number}: {first_problem(error)}") from error
        if named := getattr(record, "image", None):
            if not (image := folder / named).is_file():
                raise KcvqgError(f"{path}, line {number}: there is no photo at {image}")
            record = record.model_copy(update={"image": image})
        records.append(record)
    if not records:
        raise KcvqgError(f"{path} has no rows: give one JSON object on each line")
    return records


def _table(path: Path) -> list[dict[str, str]]:
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE))


def written_examples() -> list[Example]:
    paths = sorted(EXAMPLES.glob("*.tsv"))
    return [
        Example(**row, exhibit=path.name.startswith("exhibits")) for path in paths for row in _table(path)
    ]


def rated_facts() -> dict[str, int]:
    """Facts from the tuned LLM, model-labelled from 0 (false or nonsense) to 3 (true and on its topic)."""
    rows = _table(EXAMPLES.with_name("rated_facts.tsv"))
    return {sentence(row["fact"].replace(AIM, " "), "."): int(row["rating"]) for row in rows}
