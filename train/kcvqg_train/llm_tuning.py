"""Teaching the LLM the fact format, so that it writes one short fact and needs no examples in its prompt."""

from collections.abc import Sequence
from pathlib import Path
from random import Random

from torch import Tensor

from kcvqg.knowledge import KINDS
from kcvqg.prompts import FACT_INSTRUCTION, fact_line, fact_prompt, scene_context, sentence
from kcvqg.tags import OBJECTS
from kcvqg.tokens import Tokenizer
from kcvqg.words import find_phrase
from kcvqg_export.model import Kcvqg
from kcvqg_train.data import Example, Label
from kcvqg_train.language import Line, line_losses, target_count
from kcvqg_train.lessons import bare_answer
from kcvqg_train.loop import batches_by_length, cast_frozen, fit
from kcvqg_train.work import Work

BATCH = 24
RATE = 1.5e-3
MOST_EXAMPLES = 16_000  # the shortest, since each token of a fact is a step of the LLM
SCENE_SHARE = 0.06  # of the examples whose object some caption names
TYPE_SHARE = 0.5
ANSWER_SHARE = 0.12  # of those whose fact ends with their answer. All others are given theirs


def tune_llm(
    model: Kcvqg, examples: Sequence[Example], labels: Sequence[Label], work: Work, seed: int
) -> Path:
    """One pass over examples whose fact holds their answer. Gives the checkpoint."""
    random, tokenizer = Random(seed), Tokenizer(model.tokenizers["llm"])
    captions = [(caption, label) for label in labels for caption in label.captions]

    def context(name: str) -> str:
        if random.random() < SCENE_SHARE and (fitting := [c for c in captions if f" {name} " in c[0]]):
            caption, label = random.choice(fitting)
            names = list(dict.fromkeys([name, *label.objects]))[:OBJECTS]
            return scene_context(sentence(caption, "."), random.sample(names, len(names)))
        return ""

    def line(example: Example) -> Line:
        kind = example.question.split()[0].lower()
        type = kind if kind in ("what", *KINDS) and random.random() < TYPE_SHARE else None
        closes = example.fact.lower().endswith(f" {example.answer.lower()}.")
        given = None if closes and random.random() >= ANSWER_SHARE else bare_answer(example.answer)
        prompt = context(example.object) + fact_prompt(example.object, example.topic, type, given)
        target = fact_line(example.fact, None if given else example.answer)
        return Line.of(tokenizer, FACT_INSTRUCTION + prompt, target)

    def loss(lines: list[Line]) -> Tensor:
        return line_losses(model.llm, lines).sum() / target_count(lines)

    lines = [line(each) for each in examples if not each.exhibit and find_phrase(each.answer, each.fact)]
    lines = sorted(lines, key=lambda each: len(each.tokens) - each.prompt)[:MOST_EXAMPLES]
    batches = batches_by_length(lines, BATCH, lambda each: len(each.tokens), random)
    checkpoint = work.path("llm-adapter", model.recipe, batches, seed)
    adapter = [tensor.requires_grad_() for name, tensor in model.trained().items() if name.startswith("llm.")]
    cast_frozen(model.llm)
    fit("Tuning the LLM", adapter, batches, loss, rate=RATE, decay=0.0, seed=seed, checkpoint=checkpoint)
    return checkpoint
