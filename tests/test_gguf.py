import numpy as np
import pytest

from gguf_file import write_gguf
from kcvqg import KcvqgError, QuestionGenerator, Request
from kcvqg_export.recipe import Recipe, load_pretrained, source_file
from outcomes import outcome

pytest.importorskip("llama_cpp")


@pytest.fixture(scope="module")
def tiny_gguf(sources, tmp_path_factory):
    return write_gguf(source_file(sources["llama"], ""), tmp_path_factory.mktemp("gguf") / "tiny.gguf")


def test_sequences_after_the_prefix_match_transformers(tiny_gguf, sources):
    import torch

    from kcvqg.gguf import GgufModel

    model, theirs = (
        GgufModel(tiny_gguf, "Facts about things\n", 1),
        load_pretrained(sources["llama"], causal=True),
    )
    rows = [model.encode("cat + art:"), model.encode("a tall lamp + history:")]
    assert model.decode(model.encode("a </s> é")) == "a </s> é"
    for _ in range(2):
        model.reset(2, {})
        model.logits([0, 1], [row[:-1] for row in rows], [0, 0])
        found = model.logits([0, 1], [row[-1:] for row in rows], [len(row) - 1 for row in rows])
        for row, logits in zip(rows, found, strict=True):
            expected = (
                theirs(torch.tensor([model.encode("Facts about things\n") + row])).logits[0, -1].detach()
            )
            assert np.corrcoef(logits, expected)[0, 1] > 0.995


def test_results_do_not_depend_on_order_or_cache(bundle, tiny_gguf, frames, capfd):
    requests = [Request(frame, topic) for frame in frames[:4] for topic in ("art", "history")]
    alone = [outcome(QuestionGenerator.load(bundle, llm=tiny_gguf).ask(r.image, r.topic)) for r in requests]
    assert any(len(each["candidates"]) > 1 for each in alone)
    assert (
        list(map(outcome, QuestionGenerator.load(bundle, llm=tiny_gguf).ask_many(requests[::-1])))
        == alone[::-1]
    )
    assert capfd.readouterr() == ("", "")


def test_a_gpu_device_never_runs_the_model_on_the_cpu(tiny_gguf):
    from kcvqg.gguf import GgufFacts, llama

    if llama.llama_supports_gpu_offload():
        assert len(GgufFacts(tiny_gguf, 1, on_gpu=True)([("cat + art:",)])) == 1
    else:
        with pytest.raises(KcvqgError, match="GGML_CUDA"):
            GgufFacts(tiny_gguf, 1, on_gpu=True)


def test_a_cut_off_file_is_refused(bundle, tiny_gguf, tmp_path):
    (path := tmp_path / "cut.gguf").write_bytes(tiny_gguf.read_bytes()[:-5000])
    with pytest.raises(KcvqgError, match=r"cut\.gguf"):
        QuestionGenerator.load(bundle, llm=path)


def test_the_real_llm_as_gguf_writes_facts_about_the_photo(real_bundle, tmp_path):
    from kcvqg_export import SAMPLE_PHOTO

    path = write_gguf(source_file(Recipe().llm, "model.safetensors").parent, tmp_path / "real.gguf")
    q = QuestionGenerator.load(real_bundle, llm=path).ask(SAMPLE_PHOTO, "biology")
    assert len(q.candidates) >= 3 and any("cat" in (c.fact or "").lower() for c in q.candidates)
    assert "cat" in q.text.lower()
