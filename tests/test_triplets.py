import pytest
from hypothesis import given
from hypothesis import strategies as st

from kcvqg import Candidate, KcvqgError, Triplet
from kcvqg.triplets import RELATIONS, read_triplet, triplet_line
from outcomes import outcome

ENDS = st.from_regex(r"[a-z]+( [a-z]+)*", fullmatch=True)


@given(ENDS, st.sampled_from(RELATIONS), ENDS)
def test_a_triplet_comes_back_from_its_line(head, relation, tail):
    assert read_triplet(f" {triplet_line(Triplet(head, relation, tail))}") == (head, relation, tail)


@pytest.mark.parametrize("line", ["", "used for | tray", "used for | | food", "zzz | tray | food"])
def test_a_broken_line_is_no_triplet(line):
    assert read_triplet(line) is None


def test_a_triplet_is_the_same_however_it_is_typed(generator, frames):
    q = generator.ask_for(frames[0], ("[MASK]", "UsedFor", "store spices"))
    assert (q.answer, q.knowledge, q.candidates) == (None, None, [Candidate(None, 1.0)])
    assert outcome(generator.ask_for(frames[0], [" [mask]", "used_for", "Store_Spices"])) == outcome(q)
    assert generator.ask_for(frames[0], ("store spices", "UsedFor", "[MASK]")).text != q.text


@pytest.mark.parametrize(
    ("triplet", "cause"),
    [
        ("abc", "three texts"),
        (("[MASK]", "IsA"), "three texts"),
        (("cup", "IsA", "vessel"), "must be .MASK."),
        (("[MASK]", "IsA", "[MASK]"), "must be .MASK."),
        (("[MASK]", "Eats", "hay"), "one of UsedFor"),
        (("[MASK]", "IsA", " "), "tail is empty"),
        ((3, "IsA", "[MASK]"), "head must be text"),
        (("[MASK]", "IsA", "a " * 21), "20 tokens"),
    ],
)
def test_a_bad_triplet_names_the_cause(generator, frames, triplet, cause):
    with pytest.raises(KcvqgError, match=cause):
        generator.ask_for(frames[0], triplet)


@pytest.mark.parametrize(
    ("question", "cause"), [("?", "empty"), ("a " * 49, "48 tokens"), ("Why?", "no triplet")]
)
def test_what_cannot_be_parsed_is_an_error(generator, frames, question, cause):
    with pytest.raises(KcvqgError, match=cause):
        generator.parse(frames[0], question)
