"""A bundle of random weights in the base models' shapes, for timing where they cannot be downloaded."""

import itertools
import json
import string
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers as hf
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors

from kcvqg.bundle import TAGS, Source, Target
from kcvqg.tags import Tagger
from kcvqg_export.model import Kcvqg
from kcvqg_export.recipe import Recipe
from kcvqg_export.staging import staged
from kcvqg_export.writer import seal, start_bundle, vocabulary, write_graphs
from kcvqg_train.data import written_examples


def real_shapes() -> dict[str, Any]:
    """By the recipe's field. What is not given is transformers' default for the family."""
    return {
        "vision": hf.SiglipConfig(),
        "decoder": hf.GPT2Config(n_layer=6),
        "fact_encoder": hf.BartConfig(
            d_model=768, encoder_layers=6, encoder_attention_heads=12, encoder_ffn_dim=3072, decoder_layers=0
        ),
        "llm": hf.LlamaConfig(
            vocab_size=49152,
            hidden_size=960,
            intermediate_size=2560,
            num_hidden_layers=32,
            num_attention_heads=15,
            num_key_value_heads=5,
        ),
    }


def save_source(model: Any, tokenizer: Tokenizer, folder: Path) -> Source:
    """As Hugging Face stores a base model."""
    model.save_pretrained(folder)
    tokenizer.save(str(folder / "tokenizer.json"))
    pixels = {"image_mean": [0.48, 0.46, 0.41], "image_std": [0.27, 0.26, 0.28]}
    (folder / "preprocessor_config.json").write_text(json.dumps(pixels))
    return Source(name=str(folder.resolve()))


def random_bundle(folder: Path, shapes: Mapping[str, Any], target: Target, *, graphs: bool) -> Path:
    """Without `graphs` there is no ONNX, and only PyTorch can run it."""
    hf.logging.set_verbosity_error()
    hf.logging.disable_progress_bar()
    torch.manual_seed(0)
    sources = {}
    for field, config in shapes.items():
        loader = hf.AutoModelForCausalLM if field in ("decoder", "llm") else hf.AutoModel
        words = _word_tokenizer(config.get_text_config().vocab_size)
        sources[field] = save_source(loader.from_config(config), words, folder / field)
    model, names = Kcvqg(Recipe.model_validate(sources)), vocabulary()
    vectors = np.random.default_rng(0).standard_normal((len(names), len(model.text.project.weight)))
    with staged(folder / "bundle") as stage:
        bundle = start_bundle(model, stage, target)
        if graphs:
            write_graphs(model, bundle)
        Tagger(names, vectors).save(stage / TAGS)
        seal(bundle)
    return folder / "bundle"


def _word_tokenizer(size: int) -> Tokenizer:
    """A token for each word, so that a random text is as long when it is read as when it was written."""
    real = " ".join([*vocabulary(), *(example.topic for example in written_examples())]).split()
    invented = map("".join, itertools.product(string.ascii_lowercase, repeat=4))
    words = itertools.chain(
        ["<s>", "</s>", "<unknown>"], (f"Ġ{word}" for word in itertools.chain(real, invented))
    )
    tokens = list(dict.fromkeys(itertools.islice(words, size + len(real))))[:size]
    tokenizer = Tokenizer(models.WordLevel(dict(zip(tokens, range(size), strict=True)), "<unknown>"))
    tokenizer.pre_tokenizer, tokenizer.decoder = (
        pre_tokenizers.ByteLevel(add_prefix_space=True),
        decoders.ByteLevel(),
    )
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A </s>", None, [("<s>", 0), ("</s>", 1)])
    return tokenizer
