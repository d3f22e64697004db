"""Teaching the LLM the fact format, so that it writes one short fact and needs no examples in its prompt."""

from collections.abc import Sequence
from pathlib import Path
from random import Random

from torch import Tensor

from kcvqg.prompts import FACT_INSTRUCTION, fact_line, fact_prompt, scene_context, sentence
from kcvqg.tokens import Tokenizer
from kcvqg_export.model import Kcvqg
from kcvqg_train.data import Example, Label
from kcvqg_train.language import Line, line_losses, target_count
from kcvqg_train.loop import batches_by_length, cast_frozen, fit
from kcvqg_train.work import Work

BATCH = 16
RATE = 1.5e-3
SCENE_SHARE = 0.15  # of the examples whose object some caption names


def tune_llm(
    model: Kcvqg, examples: Sequence[Example], labels: Sequence[Label], work: Work, seed: int
) -> Path:
    """One pass over the examples. Gives a weights file with the adapter, and all else untrained."""
    random, tokenizer = Random(seed), Tokenizer(model.tokenizers["llm"])
    captions = [(caption, label) for label in labels for caption in label.captions]

    def line(example: Example) -> Line:
        context = ""
        if random.random() < SCENE_SHARE and (
            fitting := [c for c in captions if f" {example.object} " in c[0]]
        ):
            caption, label = random.choice(fitting)
            names = list(dict.fromkeys([example.object, *label.objects]))[:5]
            context = scene_context(sentence(caption, "."), random.sample(names, len(names)))
        prompt = FACT_INSTRUCTION + fact_prompt(example.object, example.topic, context)
        return Line.of(tokenizer, prompt, fact_line(example.fact))

    def loss(lines: list[Line]) -> Tensor:
        return line_losses(model.llm, lines).sum() / target_count(lines)

    batches = batches_by_length(
        [line(example) for example in examples], BATCH, lambda each: len(each.tokens), random
    )
    checkpoint = work.path("llm-adapter", model.recipe, batches, seed)
    adapter = [tensor.requires_grad_() for name, tensor in model.trained().items() if name.startswith("llm.")]
    cast_frozen(model.llm)
    fit("Tuning the LLM", adapter, batches, loss, rate=RATE, decay=0.0, seed=seed, checkpoint=checkpoint)
    weights = checkpoint.with_suffix(".safetensors")
    if not weights.exists():
        model.save(weights)
    return weights
