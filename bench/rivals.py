"""The systems that kcvqg is rated beside: a small vision-language model, and the LLM asked directly.

Each has the best of the prompts tried on val photos with other topics: see ratings/README.md.
"""

import re
from collections.abc import Callable, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import torch
import transformers

from bench.cases import Case
from bench.peers.smolvlm_format import MODEL, NEW_TOKENS, REPLY, REQUEST, SIZE
from kcvqg.progress import progress

VLM = MODEL.name
LLM = "HuggingFaceTB/SmolLM2-360M-Instruct"
BATCH = 20
TAGS = 3
EXAMPLES = (  # objects, topic, answer, question
    (("zebra", "grass", "fence"), "biology", None, "Why do zebras have stripes?"),
    (("guitar", "stage", "microphone"), "music", "six", "How many strings does this guitar have?"),
    (("sailboat", "lake", "dock"), "weather", None, "How much wind does this sailboat need to move?"),
    (("pizza", "plate", "oven"), "chemistry", "yeast", "What makes the dough of this pizza rise?"),
)


def first_question(reply: str) -> str:
    """The reply's first question, or else its first sentence, without labels, list marks and quotes."""
    text = re.sub(r"(?im)^\W*(\d+[.)]\s+)?(question\s*:)?", "", reply.replace("*", ""))
    sentences = [each.strip(' "') for each in re.split(r'(?<=\?)|(?<=[a-z"][.!])\s+(?=[A-Z"])|\n', text)]
    sentences = [" ".join(each.split()) for each in sentences if re.search(r"\w", each)]
    chosen = next((each for each in sentences if each.endswith("?")), sentences[0] if sentences else "")
    return chosen[:1].upper() + chosen[1:]


def answer_clause(answer: str | None) -> str:
    return f' The answer to the question must be "{answer}".' if answer else ""


def llm_chat(objects: Sequence[str], topic: str, answer: str | None) -> list[dict[str, str]]:
    def user(objects: Sequence[str], topic: str, answer: str | None) -> dict[str, str]:
        return {
            "role": "user",
            "content": f"A photo shows: {', '.join(objects[:TAGS])}. Ask one short question about something "
            f"in the photo, on the topic of {topic}.{answer_clause(answer)} Reply with the question only.",
        }

    shown = ((user(*example[:3]), {"role": "assistant", "content": example[3]}) for example in EXAMPLES)
    return [*chain.from_iterable(shown), user(objects, topic, answer)]


def ask_llm(cases: Sequence[Case], objects: Sequence[Sequence[str]]) -> list[str]:
    """`objects` has each case's tags, best first."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(LLM, padding_side="left")
    model = transformers.AutoModelForCausalLM.from_pretrained(LLM, dtype=torch.bfloat16)
    chats = [llm_chat(tags, case.topic, case.answer) for case, tags in zip(cases, objects, strict=True)]

    def encode(batch: Sequence[Any]) -> Any:
        return tokenizer.apply_chat_template(
            batch, add_generation_prompt=True, padding=True, return_tensors="pt", return_dict=True
        )

    return _generate(LLM, model, tokenizer, chats, encode)


def ask_vlm(cases: Sequence[Case], data: Path) -> list[str]:
    processor = transformers.AutoProcessor.from_pretrained(
        VLM, do_image_splitting=False, size={"longest_edge": SIZE}
    )
    processor.tokenizer.padding_side = "left"
    model = transformers.AutoModelForImageTextToText.from_pretrained(VLM, dtype=torch.bfloat16)

    def prompt(case: Case) -> str:
        text = REQUEST.format(topic=case.topic)
        content = [{"type": "image"}, {"type": "text", "text": text + answer_clause(case.answer)}]
        chat = processor.apply_chat_template(
            [{"role": "user", "content": content}], add_generation_prompt=True
        )
        return chat + REPLY.format(topic=case.topic)

    def encode(batch: Sequence[Case]) -> Any:
        images = [[case.open(data)] for case in batch]
        inputs = processor(text=list(map(prompt, batch)), images=images, padding=True, return_tensors="pt")
        return inputs.to(torch.bfloat16)

    return _generate(VLM, model, processor.tokenizer, cases, encode)


def _generate(
    label: str, model: Any, tokenizer: Any, items: Sequence[Any], encode: Callable[[Sequence[Any]], Any]
) -> list[str]:
    marks = [index for token, index in tokenizer.get_vocab().items() if "?" in token]
    replies = []
    for start in progress(range(0, len(items), BATCH), label):
        inputs = encode(items[start : start + BATCH])
        tokens = model.generate(
            **inputs,
            do_sample=False,
            max_new_tokens=NEW_TOKENS,
            eos_token_id=[model.generation_config.eos_token_id, *marks],
        )
        replies += tokenizer.batch_decode(tokens[:, inputs["input_ids"].shape[1] :], skip_special_tokens=True)
    return list(map(first_question, replies))
