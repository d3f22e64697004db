"""Our modules against transformers' own forward passes."""

import pytest
import torch
from torch.testing import assert_close

import tiny
from kcvqg import KcvqgError
from kcvqg.bundle import Bundle
from kcvqg_export import SHIPPED_WEIGHTS
from kcvqg_export.layers import Context
from kcvqg_export.lora import merge_adapters
from kcvqg_export.model import Kcvqg, read_header
from kcvqg_export.recipe import Recipe, load_pretrained

CLOSE = {"atol": 2e-4, "rtol": 1e-3}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def random_tokens(*shape):
    return torch.randint(2, tiny.VOCABULARY, shape)


@pytest.mark.parametrize("family", ["siglip", "clip"])
def test_towers_match_transformers(sources, family):
    model, theirs = Kcvqg(tiny.recipe(sources, family)), load_pretrained(sources[family])
    pixels, tokens = torch.randn(2, 3, 224, 224), random_tokens(2, 32)
    tokens[0, 5:], tokens[1, 9:] = tiny.END, tiny.END
    expected = theirs(input_ids=tokens, pixel_values=pixels)
    states = expected.vision_model_output.last_hidden_state
    patches, embedding = model.vision(pixels)
    assert_close(
        patches, theirs.vision_model.post_layernorm(states[:, 1:]) if family == "clip" else states, **CLOSE
    )
    assert patches.shape[1] == 196
    assert_close(embedding, expected.image_embeds, **CLOSE)
    assert_close(model.text(tokens)[0], expected.text_embeds, **CLOSE)


def test_fact_encoder_matches_bart_and_ignores_padding(sources):
    model, theirs = Kcvqg(tiny.recipe(sources)), load_pretrained(sources["bart"])
    tokens, last = random_tokens(2, 12), torch.tensor([11, 6])
    expected = [theirs.encoder(tokens[row, None, : end + 1])[0][0, -1] for row, end in enumerate(last)]
    assert_close(model.fact_encoder(tokens, last)[0], torch.stack(expected), **CLOSE)


@pytest.mark.parametrize(("graph", "source"), [("decoder", "gpt2"), ("llm", "llama")])
def test_cached_steps_match_transformers(sources, bundle, graph, source):
    model, tokens = Kcvqg(tiny.recipe(sources)), random_tokens(2, 9)
    merge_adapters(model)
    expected = load_pretrained(sources[source], causal=True)(tokens).logits
    shape = Bundle.open(bundle).manifest.caches[graph]
    cache = [torch.zeros(shape.shape(2, 16)) for _ in shape.names]
    module, rows, last = getattr(model, graph), torch.arange(2), torch.tensor([5, 2])
    assert_close(module(tokens[:, :6], 0 * last, last, cache)[0], expected[rows, last], **CLOSE)
    for start in (last + 1, last + 2):
        assert_close(
            module(tokens[rows, start, None], start, 0 * last, cache)[0], expected[rows, start], **CLOSE
        )


def test_merging_adapters_changes_no_result(sources, weights):
    model, tokens = Kcvqg.load(weights), random_tokens(2, 7)
    before = model.decoder.states(tokens, Context())
    assert not torch.allclose(before, Kcvqg(model.recipe).decoder.states(tokens, Context()), **CLOSE)
    merge_adapters(model)
    assert_close(model.decoder.states(tokens, Context()), before, **CLOSE)


def test_focus_is_the_attention_weighted_sum_of_patches(weights):
    model, patches = Kcvqg.load(weights), torch.randn(1, 196, 64).expand(2, -1, -1)
    attention, summary, _, _ = model.focus(patches, torch.randn(2, 64), *model.memory(patches))
    assert_close(attention.sum(1), torch.ones(2))
    assert not torch.equal(attention[0], attention[1])
    assert_close(summary[:, :64], torch.einsum("bp,bpw->bw", attention, model.memory.standardize(patches)))


def test_weights_come_back_as_saved(sources, weights):
    saved, loaded = tiny.random_model(tiny.recipe(sources)).trained(), Kcvqg.load(weights).trained()
    assert_close(loaded, {name: tensor.half().float() for name, tensor in saved.items()})


def test_weights_for_other_shapes_are_refused(sources, weights):
    with pytest.raises(KcvqgError, match="does not fit"):
        Kcvqg(tiny.recipe(sources, "clip")).restore(weights)


def test_a_base_model_is_not_taken_for_weights(sources):
    with pytest.raises(KcvqgError, match="not a weights file"):
        read_header(f"{sources['gpt2'].name}/model.safetensors")


def test_shipped_weights_name_the_pinned_models():
    recipe = read_header(SHIPPED_WEIGHTS).recipe
    assert recipe.sources == Recipe().sources
    assert all(len(source.revision) == 40 for source in recipe.sources.values())
