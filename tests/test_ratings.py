import json
import re
from collections import Counter
from types import SimpleNamespace

import pytest
from PIL import Image

from bench import rivals
from bench.cases import FOLDER, Asked, Case, Rating, draw_cases, read_questions
from bench.rating_pack import merge_pack, write_pack
from bench.ratings import KCVQG, LLM, SYSTEMS, VLM, ask_cases, store_questions, summarize
from kcvqg.errors import KcvqgError

COUNT = 8
SCORES = {"Good": "5 4 3 {} no", "Fair": "4 4 1 {} no", "Poor": "2 0 0 {} yes"}  # by a question's first word


@pytest.fixture
def data(tmp_path):
    for name in ("photos", "full_size"):
        (tmp_path / name).mkdir()
    for n in range(1, COUNT + 1):
        Image.new("RGB", (8, 8), (30 * n, 0, 0)).save(tmp_path / f"photos/p{n}.webp", lossless=True)
    Image.new("RGB", (64, 48), (0, 0, 255)).save(tmp_path / "full_size/p1.jpg")
    rows = ({"image": f"photos/p{n}.webp", "question": "Why?"} for n in range(1, COUNT + 1))
    (tmp_path / "val.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return tmp_path


@pytest.fixture
def folder(tmp_path):
    folder, numbers = tmp_path / "ratings", range(1, COUNT + 1)
    Case.write(folder, (Case(case=n, photo=f"p{n}", topic="art", answer="red" * (n < 3)) for n in numbers))
    for system, word in zip(SYSTEMS, SCORES, strict=True):
        store_questions(system, [f'{word} "one"\t{n}?' for n in numbers], folder)
    return folder


@pytest.fixture
def pack(data, folder):
    """Scored from nothing but what it shows."""
    pack = data / "pack"
    assert write_pack(pack, data, folder) == 2
    for sheet in pack.glob("*.txt"):
        lines = []
        for block in sheet.read_text().split("\n\n")[1:]:
            number = re.match(r"Photo (\d+)", block)[1]
            for letter, word in re.findall(r"(?m)^([A-C]): (\w+)", block):
                answer = int(number) + 3 * (word == "Good") if "given answer: red" in block else "-"
                lines.append(f"{number} {letter} {SCORES[word].format(answer)}\n")
        sheet.with_suffix(".scores").write_text("".join(lines))
    return pack


def test_the_committed_cases_are_even_and_asked():
    cases = Case.read(FOLDER)
    assert len({case.photo for case in cases}) == 200 and [c.case for c in cases] == list(range(1, 201))
    assert sorted(Counter(case.topic for case in cases).values()) == [16] * 4 + [17] * 8
    assert list(Counter(case.topic for case in cases if case.answer).values()) == [5] * 12
    assert {VLM, LLM} <= {line.system for line in read_questions(FOLDER)[0][1]}


def test_a_draw_is_seeded_and_takes_the_full_size_photos(data):
    cases = draw_cases(data, "val", ["art", "music"], 4)
    assert (
        cases
        == draw_cases(data, "val", ["art", "music"], 4)
        != draw_cases(data, "val", ["art", "music"], 4, 1)
    )
    assert Counter(case.topic for case in cases) == {"art": 2, "music": 2}
    assert sorted(case.open(data).width for case in cases) == [8, 8, 8, 64]


def test_asking_replaces_only_the_named_systems(data, folder, monkeypatch):
    generator = SimpleNamespace(
        ask_many=lambda asked: (SimpleNamespace(text=f"{r.image.name} {r.topic} {r.answer}") for r in asked),
        see=lambda path: SimpleNamespace(objects=[path.stem]),
    )
    monkeypatch.setattr(rivals, "ask_llm", lambda cases, objects: [tags[0] for tags in objects])
    ask_cases([KCVQG, LLM], generator, data, folder)
    found = {(line.case, line.system): line.question for line in Asked.read(folder)}
    assert [found[1, system] for system in SYSTEMS] == ["p1.jpg art red", 'Fair "one" 1?', "p1"]
    assert found[3, KCVQG] == "p3.webp art None" and len(found) == 3 * COUNT
    with pytest.raises(KcvqgError, match="no system 'other'"):
        ask_cases(["other"], generator, data, folder)


def test_a_pack_is_blind_and_shuffled(pack):
    assert not any(re.search(rb"(?i)kcvqg|smol|asked directly", path.read_bytes()) for path in pack.iterdir())
    text = "".join(path.read_text() for path in pack.glob("*.txt"))
    assert set(re.findall(r"([A-C]): Good", text)) == set("ABC")
    with Image.open(pack / "sheet-01.png") as sheet:
        centres = [sheet.getpixel((x, y)) for y in (220, 680) for x in (210, 630, 1050)]
    assert centres[0][2] > 240
    assert [red for red, _, _ in centres] == pytest.approx([0, 60, 90, 120, 150, 180], abs=4)


def test_scores_find_their_way_back_to_the_systems(pack, folder):
    assert merge_pack(pack, folder) == 3 * COUNT
    found = summarize(folder)

    def values(estimates):
        return {scale: estimate.value for scale, estimate in estimates.items()}

    assert next(iter(found)) == KCVQG and not found[KCVQG].kcvqg_minus_this
    assert values(found[KCVQG].means) == {"fluency": 5, "image": 4, "topic": 3, "answer": 4.5, "absent": 0}
    assert values(found[LLM].means) == {"fluency": 2, "image": 0, "topic": 0, "answer": 1.5, "absent": 100}
    ahead = found[VLM].kcvqg_minus_this
    assert values(ahead) == {"fluency": 1, "image": 0, "topic": 2, "answer": 3, "absent": 0}
    assert f"{found[VLM].means['answer']:.1f}, {ahead['answer']:.0f}" == "1.5 (1.0 to 2.0), 3 (3 to 3)"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("", "no line for 1 A"),
        ("1 B 1 1 1 1 no", "rated twice"),
        ("7 A 1 1 1 - no", "not on this sheet"),
        ("1", "not on this sheet"),
        ("1 A 6 1 1 1 no", "line 1: fluency"),
        ("1 A 1 1 1 no", "a value is missing"),
        ("1 A 1 1 1 - no", "score the answer"),
        ("1 A 1 1 1 1 maybe", "line 1: absent"),
    ],
)
def test_bad_scores_are_refused(pack, folder, line, message):
    path = pack / "sheet-01.scores"
    path.write_text("\n".join([line, *path.read_text().splitlines()[1:]]))
    with pytest.raises(KcvqgError, match=message):
        merge_pack(pack, folder)
    assert not (folder / Rating.FILE).exists()


def test_gaps_and_stale_ratings_are_refused(pack, data, folder):
    merge_pack(pack, folder)
    (pack / "sheet-02.scores").unlink()
    with pytest.raises(KcvqgError, match="have that sheet rated"):
        merge_pack(pack, folder)
    store_questions(KCVQG, ["New?"] * COUNT, folder)
    with pytest.raises(KcvqgError, match="current questions"):
        merge_pack(pack, folder)
    with pytest.raises(KcvqgError, match="current questions"):
        summarize(folder)
    with pytest.raises(KcvqgError, match="not empty"):
        write_pack(pack, data, folder)
    Asked.write(folder, Asked.read(folder)[:-1])
    with pytest.raises(KcvqgError, match="case 8 lacks"):
        write_pack(data / "new", data, folder)


@pytest.mark.parametrize(
    ("reply", "question"),
    [
        (' \n\n**Question:** "why is it red?" Answer: paint', "Why is it red?"),
        ("1. It is a bus. Where does the U.S. bus stop? Why?", "Where does the U.S. bus stop?"),
        ("Which is taller: the cat or the dog?", "Which is taller: the cat or the dog?"),
        ("The bed is white. It is made.", "The bed is white."),
        (" ", ""),
    ],
)
def test_a_reply_is_cut_to_its_first_question(reply, question):
    assert rivals.first_question(reply) == question


def test_the_llm_is_told_three_tags_and_the_answer():
    asked = rivals.llm_chat(["cat", "sofa", "lamp", "rug"], "art", "Egypt")[-1]["content"]
    assert "cat, sofa, lamp." in asked and "topic of art" in asked and '"Egypt"' in asked
    assert "answer" not in rivals.llm_chat(["cat"], "art", None)[-1]["content"]
