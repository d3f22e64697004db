import json
import os
import re
import shutil

import pytest

from kcvqg import KcvqgError, QuestionGenerator
from kcvqg.bundle import FORMAT, MANIFEST, OLDEST_FORMAT, Bundle


@pytest.fixture
def copy(bundle, tmp_path):
    return shutil.copytree(bundle, tmp_path / "copy")


@pytest.mark.parametrize("damage", [os.remove, lambda file: os.truncate(file, file.stat().st_size - 1)])
def test_load_names_any_missing_or_cut_off_file(copy, damage):
    for name in (MANIFEST, *Bundle.open(copy).manifest.files):
        whole = (copy / name).read_bytes()
        damage(copy / name)
        with pytest.raises(KcvqgError, match=rf"{re.escape(name)}[: ].*kcvqg-export"):
            QuestionGenerator.load(copy, knowledge="none")
        (copy / name).write_bytes(whole)


@pytest.mark.parametrize(
    ("found", "remedy"), [(FORMAT + 1, "upgrade kcvqg"), (OLDEST_FORMAT - 1, "kcvqg-export")]
)
def test_another_format_is_named_whatever_its_manifest_holds(tmp_path, found, remedy):
    (tmp_path / MANIFEST).write_text(json.dumps({"format": found, "files": 7}))
    with pytest.raises(KcvqgError, match=f"{MANIFEST} has bundle format {found}.*{remedy}"):
        QuestionGenerator.load(tmp_path)


def test_format_2_still_loads(gpu_bundle, frames, tmp_path):
    """Its graphs take the inputs that a GPU bundle's still do, and it has no lexicon either."""
    old = shutil.copytree(gpu_bundle, tmp_path / "old")
    (old / MANIFEST).write_text(json.dumps(json.loads((old / MANIFEST).read_text()) | {"format": 2}))
    texts = {
        QuestionGenerator.load(each, device="cpu").ask(frames[0], "art").text for each in (old, gpu_bundle)
    }
    assert len(texts) == 1


def test_a_bundle_is_a_path():
    with pytest.raises(KcvqgError, match="path of a folder"):
        QuestionGenerator.load(3)
