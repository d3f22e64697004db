"""Realistic inputs for each graph, made from files in the package: export needs no training data."""

from collections.abc import Sequence
from typing import cast

import numpy as np
import torch
from PIL import Image, ImageOps

from kcvqg import prompts
from kcvqg.bundle import Target
from kcvqg.discriminator import CANDIDATES, hints
from kcvqg.images import normalize, read_picture
from kcvqg.reference import Arrays
from kcvqg.tokens import Tokenizer, last_positions, pad, share_tokens
from kcvqg_export import DATA, SAMPLE_PHOTO
from kcvqg_export.layers import Context
from kcvqg_export.lookahead import CheckingLlm, unit_sized
from kcvqg_export.model import Kcvqg
from kcvqg_export.torch_engine import eager_graph

Example = tuple[str, str, str, str, str]  # object, topic, fact, question, answer; all model-written

CALIBRATION: Sequence[Example] = (
    ("cup", "physics", "A cup of coffee cools as heat flows into the air", "Why does this cup cool?", "heat"),
    ("rocket", "space travel", "Rockets rise by pushing hot gas down", "How does a rocket rise?", "hot gas"),
    ("spoon", "materials", "Most spoons are made of stainless steel", "What is the spoon made of?", "steel"),
    ("tower", "counting", "Four towers guard the pad from lightning", "How many towers are there?", "4"),
    ("saucer", "color", "Saucers are often glazed to match their cups", "What color is the saucer?", "red"),
    ("sky", "weather", "A clear sky at night lets the ground cool", "Is the sky clear here?", "yes"),
    (
        "table",
        "history",
        "Ancient Egyptians built tables of wood and stone",
        "Who built tables?",
        "Egyptians",
    ),
    ("lamp", "safety", "Bright lamps help crews to work after dark", "When do crews need lamps?", "at night"),
)
CHECK: Sequence[Example] = (
    (
        "cat",
        "biology",
        "Cats use their whiskers to judge gaps",
        "What does this cat use to judge gaps?",
        "whiskers",
    ),
    ("fur", "seasons", "Fur grows thicker in winter", "When does fur grow thicker?", "winter"),
)


def calibration_inputs(model: Kcvqg, target: Target = "cpu") -> dict[str, Arrays]:
    photos = [Image.open(DATA / name) for name in ("coffee.jpg", "rocket.jpg")]
    views = [ImageOps.crop(photo, border * photo.height // 10) for border in range(4) for photo in photos]
    return _inputs(model, views, CALIBRATION, target)


def check_inputs(model: Kcvqg, target: Target) -> dict[str, Arrays]:
    """Inputs that calibration has not seen."""
    photo = Image.open(SAMPLE_PHOTO)
    return _inputs(model, [photo, ImageOps.mirror(photo)], CHECK, target)


def _inputs(
    model: Kcvqg, photos: Sequence[Image.Image], examples: Sequence[Example], target: Target
) -> dict[str, Arrays]:
    inputs: dict[str, Arrays] = {}

    def run(graph: str, **arrays: np.ndarray) -> Arrays:
        inputs[graph] = arrays
        return eager_graph(model.get_submodule(graph))(**arrays)

    def encode(graph: str, texts: Sequence[str], framed: bool = False) -> list[list[int]]:
        return list(map(Tokenizer(model.tokenizers[graph], framed=framed).encode, texts))

    def text_inputs(graph: str, texts: Sequence[str], framed: bool = False) -> Arrays:
        rows = encode(graph, texts, framed)
        return {"tokens": pad(rows), "last": last_positions(rows)}

    names, topics, facts, questions, answers = zip(*examples, strict=True)
    form = model.image_format
    patches = run("vision", pixels=normalize([read_picture(photo, form.size) for photo in photos], form))[
        "patches"
    ]
    phrases = encode("text", [*topics, *map(prompts.tag_prompt, names)], framed=True)
    vectors = run("text", tokens=pad(phrases, model.text_format.length, model.text_format.pad))["vector"]
    memory = run("memory", patches=patches)
    focus = run("focus", patches=patches, topic=vectors[: len(topics)], **memory)
    states = run("fact_encoder", **text_inputs("fact_encoder", facts, framed=True))["vector"]
    ballot = np.arange(CANDIDATES) % len(facts)
    clues = np.array([[hints(facts[n], names, answer) for n in ballot] for answer in answers], np.float32)
    run("discriminator", facts=np.stack([states[ballot]] * len(facts)), hints=clues, summary=focus["summary"])

    # Each text stops at another place, so that the output layers see the middle of sentences too.
    def cut(text: str, row: int) -> str:
        return " ".join(text.split()[: 2 + row])

    start = np.zeros(len(examples), np.int64)
    lines = [
        f"{prompts.FACT_INSTRUCTION}{prompts.fact_prompt(names[row], topics[row])} {cut(fact, row)}"
        for row, fact in enumerate(facts)
    ]
    inputs["llm"] = text_inputs("llm", lines) | {"start": start}
    lines = [
        prompts.decoder_prompt(names[row:], topics[row], facts[row], answers[row])
        + f" {cut(question, row % 3)}"
        for row, question in enumerate(questions)
    ]
    inputs["decoder"] = text_inputs("decoder", lines) | {
        "start": start,
        "memory_keys": focus["memory_keys"],
        "memory_values": focus["memory_values"],
    }
    if target == "cpu":
        llm = inputs["llm"]
        llm |= share_tokens([row[: last + 1] for row, last in zip(llm["tokens"], llm["last"], strict=True)])
        llm["scored"] = np.arange(len(start)) * llm["tokens"].shape[1] + llm["last"]
        inputs["decoder"]["extra"] = inputs["decoder"]["tokens"][:, 1:8]
        if model.lookahead:
            places = (llm["scored"][:, None] - np.arange(1, 4)).ravel()  # before each line's last tokens
            plain = cast(CheckingLlm, model.llm).model
            tops = unit_sized(plain.states(torch.tensor(llm["tokens"]), Context())).flatten(0, 1).detach()
            inputs["lookahead"] = {
                "states": tops.numpy()[places],
                "tokens": llm["tokens"].ravel()[places + 1],
                "first": tops.numpy()[places - 1],
            }
    return inputs
