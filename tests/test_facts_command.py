import csv

import pytest
from PIL import Image
from typer.testing import CliRunner

import tiny
from kcvqg import QuestionGenerator
from kcvqg.briefs import Intake
from kcvqg.bundle import Bundle
from kcvqg.cli import app
from kcvqg.facts_draft import Draft, journal_path, open_draft
from kcvqg.facts_file import FactsFile
from kcvqg.records import Fact
from kcvqg.tokens import Tokenizer

HEADER = "\ufeffobject,topic,fact,answer,aim\r\n"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "facts.csv"


@pytest.fixture(scope="module")
def intake(bundle):
    return Intake(Tokenizer(Bundle.open(bundle).tokenizer("decoder")))


@pytest.fixture
def facts(bundle, out):
    def facts(*arguments, status=0):
        options = ["facts", "--topic", "art", "--out", out, "--bundle", bundle, *arguments]
        done = CliRunner().invoke(app, list(map(str, options)), catch_exceptions=False)
        assert done.exit_code == status, done.stderr
        return done.stderr

    return facts


@pytest.fixture
def llm(monkeypatch):
    """In place of the tiny LLM's noise: a fact for each prompt in this dict, and a plain one for the rest."""
    lines = {}

    def write(requests):
        plain = "A {}, é, is old."
        return [
            [lines.get(p, Fact(plain.format(p.split(" +")[0]), "old")) for p in each] for each in requests
        ]

    for module in ("kcvqg.commands.facts", "kcvqg.pipeline"):
        monkeypatch.setattr(f"{module}.fact_writer", lambda *given: write if given[3] else None)
    return lines


def rows(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_the_file_holds_the_facts_that_the_llm_gives_live(facts, out, bundle, generator, frames):
    topics = ["art", "history", "food"]
    facts("--topic", "History", "--topic", "food", "--count", 5)
    offline = QuestionGenerator.load(bundle, facts=out, llm=False)
    live = {c.fact for topic in topics for frame in frames for c in generator.ask(frame, topic).candidates}
    live = {fact for fact in live if fact and fact.isprintable()}
    assert live and live <= {row["fact"] for row in rows(out)}
    assert [offline.see(frame).objects for frame in frames] == [generator.see(f).objects for f in frames]


def test_the_aim_steers_the_question_but_is_no_answer(facts, llm, out, bundle, frames, monkeypatch):
    facts()
    assert out.read_bytes().decode().startswith(HEADER + 'cat,art,"A cat, é, is old.",,old\r\n')
    assert [row["object"] for row in rows(out)] == tiny.NAMES
    aims = []
    monkeypatch.setattr("kcvqg.wording.decoder_prompt", lambda *fields: aims.append(fields[-1]) or "Q")
    question = QuestionGenerator.load(bundle, facts=out, llm=False).ask(frames[0], "art")
    assert (aims, question.answer) == (["old"], None) and question.knowledge.endswith("is old.")


def test_photos_and_objects_choose_the_rows(facts, llm, out, generator, frames, tmp_path):
    Image.fromarray(frames[0]).save(tmp_path / "a.PNG")
    (tmp_path / "bad.jpg").write_text("no photo")
    assert "skipped: cannot read" in facts(tmp_path, "--object", "Astrolabe", "--object", "astrolabes")
    assert [row["object"] for row in rows(out)] == ["astrolabe", *generator.see(frames[0]).objects]
    assert "no photo to read" in facts(tmp_path / "bad.jpg", status=1)


def test_personal_and_long_facts_give_way_to_another_kind(facts, llm, out):
    llm["cat + art:"], llm["cup + art:"] = Fact("This man is overweight."), Fact("A " + "long " * 60 + "cup.")
    facts("--object", "cat", "--object", "cup")
    assert [row["fact"] for row in rows(out)] == ["A cat, é, is old.", "A cup, é, is old."]


def test_no_cell_is_a_formula(facts, llm, out, intake):
    llm["@cat + art:"] = fact = Fact("=A1 is;+1 or -2.", "-2", reviewed=True)
    facts("--object", "@cat")
    assert list(rows(out)[0].values()) == ["'@cat", "art", "'=A1 is;'+1 or -2.", "", "'-2"]
    assert list(FactsFile(out, intake).about(["@cat"], "art")) == [fact]


@pytest.mark.parametrize(
    ("edited", "added"),
    [
        (HEADER + "cat,art,Cats nap,nap,", '\r\nlamp,art,"A lamp, é, is old.",,old\r\n'),
        ("Ours\n\nNote;AIM;Fact;Topic;Object\nx;;Cats nap;Art;Cats\n", ";old;A lamp, é, is old.;art;lamp\n"),
        ("topic\tobject\tfact\nart\tlion\tLions nap\n", "art\tlamp\tA lamp, é, is old.\n"),
    ],
)
def test_edits_stay_and_deleted_rows_do_not_come_back(facts, llm, out, edited, added):
    facts("--object", "cat", "--object", "cup")
    out.write_bytes(edited.encode())
    assert "drafted before" in facts("--object", "cat", "--object", "cup")
    assert out.read_bytes().decode() == edited
    facts("--object", "cat", "--object", "cup", "--object", "lamp")
    assert out.read_bytes().decode() == edited + added


def test_a_deleted_file_starts_afresh(facts, llm, out):
    facts()
    whole = out.read_bytes()
    out.unlink()
    facts()
    assert out.read_bytes() == whole


def test_it_resumes_wherever_a_write_was_cut(facts, llm, out, monkeypatch):
    monkeypatch.setattr("kcvqg.facts_draft.PROMPTS", 4)
    facts()
    whole, settle = out.read_bytes(), Draft._settle

    def killed(self, subjects):
        if ("spoon", "art") in subjects:
            raise OSError("killed")
        settle(self, subjects)

    start = whole.index(b"spoon")
    for end in (start, start + 3, whole.index("é".encode(), start) + 1, whole.index(b"tower"), None):
        out.unlink()
        with monkeypatch.context() as patch:
            patch.setattr(Draft, "_settle", killed)
            facts(status=1)
        out.write_bytes(out.read_bytes()[:end])
        facts()
        assert out.read_bytes() == whole


def test_another_file_and_a_second_run_are_refused(facts, llm, out, intake):
    out.write_text("name,price\ncup,3\n")
    assert "no header" in facts(status=1)
    assert out.read_text() == "name,price\ncup,3\n" and not journal_path(out).exists()
    out.unlink()
    with open_draft(out, intake):
        assert "another run" in facts(status=1)


@pytest.mark.parametrize("threads", [0, 257])
def test_a_bad_number_of_threads_is_refused_before_any_output(facts, out, threads):
    assert "--threads" in facts("--threads", threads, status=2) and not out.exists()


def test_a_new_tsv_file_has_tabs(facts, llm, tmp_path):
    facts("--object", "cat", "--out", path := tmp_path / "facts.tsv")
    assert path.read_bytes().decode() == HEADER.replace(",", "\t") + "cat\tart\tA cat, é, is old.\t\told\r\n"
