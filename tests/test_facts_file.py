import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

import tiny
from kcvqg import KcvqgError, QuestionGenerator
from kcvqg.briefs import Intake
from kcvqg.bundle import Bundle
from kcvqg.facts_file import FactsFile
from kcvqg.records import Fact
from kcvqg.tables import escaped, unescaped
from kcvqg.tokens import Tokenizer
from kcvqg.words import name_key
from kcvqg_export.writer import vocabulary

CLEAN = (
    'object,topic,fact,answer\ncat,local history,"Cats, once wild, kept mice away",mice\ncat,art,Cats pose,\n'
)
FACT = Fact("Cats, once wild, kept mice away.", "mice", reviewed=True, answer="mice")


@pytest.fixture
def read(bundle, tmp_path):
    def read(content):
        (path := tmp_path / "facts.csv").write_bytes(
            content if isinstance(content, bytes) else content.encode()
        )
        return FactsFile(path, Intake(Tokenizer(Bundle.open(bundle).tokenizer("decoder"))))

    return read


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        '"Our" facts, 2027\n\n' + CLEAN.replace("\ncat,art", "\n,,,\n\ncat,art") + CLEAN.splitlines()[1],
        "Answer; FACT ;Notes;Topic;Object\nmice;Cats, once wild, kept mice away.;x;Local_History;Cats\n",
        "object\ttopic\tfact\tanswer\t\ncat\tlocal history\tCats, once wild, kept mice away\tmice\t\t\n",
        CLEAN.replace("wild, kept", "wild,\nkept"),
    ],
)
def test_a_file_reads_the_same_however_it_is_saved(read, content):
    assert list(read(content).about(["dog", "cat"], "local history")) == [FACT]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "no header"),
        ("object,fact\ncat,Cats purr\n", "no header"),
        ("object,topic,fact,fact\n", "two fact columns"),
        (CLEAN + "cat,art\n", "line 4: the fact is empty"),
        (CLEAN + "cat,art,Cats sit, stand,and lie\n", "line 4: more cells"),
        (CLEAN + 'cat,art,"Cats sit\n', "line 4: unexpected end"),
        (CLEAN + 'cat,art,"Cats sit\ndog,art,Dogs sit\n', "line 4: unexpected end"),
        (CLEAN.encode("utf-16"), "line 1: it is not UTF-8"),
        (CLEAN + "cat,art," + "a " * 49, "line 4: the fact is longer"),
        ((CLEAN + "café,art,A café has art\n").encode("cp1252"), "line 4: it is not UTF-8"),
    ],
)
def test_a_bad_file_names_the_line_and_the_cause(read, content, cause):
    with pytest.raises(KcvqgError, match=cause):
        read(content)


@pytest.mark.parametrize(
    ("row", "aim", "answer"),
    [
        ("Cats chase mice.,,mice", "mice", None),
        ("Mice fear cats,,mice", "mice", None),
        ("Cats chase birds,,mice", None, None),
        ("Cats chase mice,,ice", None, None),
        ("Cats chase mice,cats,mice", "cats", "cats"),
    ],
)
def test_an_aim_counts_while_it_stands_in_the_fact_and_is_no_answer(read, row, aim, answer):
    (fact,) = read(f"object,topic,fact,answer,aim\ncat,art,{row}\n").about(["cat"], "art")
    assert (fact.aim, fact.answer) == (aim, answer)


@given(st.text("=+-@'\",; a", max_size=8))
def test_no_escaped_cell_is_a_formula_and_the_escape_comes_off(text):
    assert not re.search(r"""(^|[,;])"*[-=+@]""", escaped(text))
    assert unescaped(escaped(text)) == text


@pytest.fixture(scope="module")
def facts(tmp_path_factory):
    path = tmp_path_factory.mktemp("facts") / "facts.csv"
    path.write_text("object,topic,fact,answer\n" + "".join(f"{n},art,A {n} is old,old\n" for n in tiny.NAMES))
    return path


@pytest.mark.parametrize("llm", [True, False])
def test_the_operators_fact_comes_first_and_brings_its_answer(bundle, facts, frames, llm):
    generator = QuestionGenerator.load(bundle, facts=facts, llm=llm)
    q = generator.ask(frames[0], "art")
    assert q.knowledge in [f"A {name} is old." for name in q.objects] and q.answer == "old"
    assert len(q.candidates) == len(q.objects) + 1 and q.candidates[-1].fact is None
    other = generator.ask(frames[0], "art", answer="blue")
    assert other.answer == "blue" and not any("is old" in (c.fact or "") for c in other.candidates)
    elsewhere = generator.ask(frames[0], "history")
    assert elsewhere.answer is None and (len(elsewhere.candidates) > 1) == llm


def test_only_the_operators_answers_are_shown(bundle, facts, frames):
    found = QuestionGenerator.load(bundle, facts=facts).suggest(frames[0], "art", 6)
    assert {(q.answer, "is old" in (q.knowledge or "")) for q in found} == {("old", True), (None, False)}


def test_a_missing_file_is_refused(bundle):
    with pytest.raises(KcvqgError, match="cannot read the facts file"):
        QuestionGenerator.load(bundle, facts="missing.csv")


def test_a_name_matches_its_plural_and_no_other_name():
    plurals = "bus buses, glass glasses, horse horses, cookie cookies, fly flies, tie ties, shoe shoes, "
    plurals += "tomato tomatoes, box boxes, axe axes, bench benches, menu menus, ski skis, lens lenses"
    others = (
        "van vane, kit kite, can cane, bean beanie, hoe hose, bass base, mouse mousse, pin pine, rub ruby"
    )
    for pairs, keys in ((plurals, 1), (others, 2)):
        assert [pair for pair in pairs.split(", ") if len(set(map(name_key, pair.split()))) != keys] == []
    assert len(set(map(name_key, vocabulary()))) == len(vocabulary())
