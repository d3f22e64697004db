"""The operator's own facts: a CSV file with the columns object, topic and fact, and perhaps more."""

from collections import defaultdict
from collections.abc import Iterator, KeysView, Sequence
from functools import cache
from pathlib import Path

from kcvqg.briefs import Intake
from kcvqg.errors import KcvqgError
from kcvqg.prompts import sentence
from kcvqg.records import Fact, File
from kcvqg.tables import Table, unescaped
from kcvqg.words import find_phrase, name_key

REQUIRED, OPTIONAL = ("object", "topic", "fact"), ("answer", "aim")

Subject = tuple[str, str]  # an object's name_key, and a topic


def facts_table(path: Path) -> Table:
    return Table(path, "facts file", REQUIRED, OPTIONAL)


class FactsFile:
    def __init__(self, path: File, intake: Intake) -> None:
        self._facts: dict[Subject, dict[Fact, None]] = defaultdict(dict)
        self.objects: dict[str, str] = {}  # by name_key, as first spelled
        table = facts_table(Path(path))
        plain, key = cache(intake.name), cache(name_key)  # rows share their objects and topics
        for line, cells in table:
            try:
                row = table.named(list(map(unescaped, cells)))
                name, topic = plain("object", row["object"]), plain("topic", row["topic"])
                text = sentence(intake.required("fact", row["fact"]), ".")
                answer = intake.optional("answer", row["answer"]) if row["answer"] else None
            except KcvqgError as error:
                raise KcvqgError(f"{path}, line {line}: {error}") from error
            self.objects.setdefault(key(name), name)
            fact = Fact(text, answer or _standing(row["aim"], text), reviewed=True, answer=answer)
            self._facts[key(name), topic][fact] = None

    @property
    def subjects(self) -> KeysView[Subject]:
        return self._facts.keys()

    def about(self, objects: Sequence[str], topic: str) -> Iterator[Fact]:
        """The first object's first, in the file's order."""
        for name in objects:
            yield from self._facts.get((name_key(name), topic), ())


def _standing(aim: str, fact: str) -> str | None:
    """The aim, unless an edit has taken it out of the fact."""
    aim = " ".join(aim.split())
    # It ends an unedited fact, which is much cheaper to test than a pattern for each row.
    return aim if aim and (fact.endswith(f" {aim}.") or find_phrase(aim, fact)) else None
