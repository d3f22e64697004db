"""Teaching the lookahead network to guess the LLM's next tokens, from facts that the LLM writes."""

from collections import Counter
from collections.abc import Iterator, Sequence
from random import Random

import torch
from torch import Tensor
from torch.nn import functional

from kcvqg.bundle import Bundle
from kcvqg.decode import Draft, complete
from kcvqg.engine import batches
from kcvqg.knowledge import FACT_TOKENS, KINDS, LENGTHS
from kcvqg.lookahead_model import LookaheadModel
from kcvqg.ort_engine import OrtEngine
from kcvqg.prompts import FACT_INSTRUCTION, fact_prompt
from kcvqg.tokens import Tokenizer
from kcvqg_export.causal import CausalModel
from kcvqg_export.lookahead import Lookahead
from kcvqg_train.data import Example
from kcvqg_train.frozen import in_chunks
from kcvqg_train.lessons import bare_answer
from kcvqg_train.loop import fit
from kcvqg_train.work import Work

FACTS_PER_EXAMPLE = 2
TYPE_SHARE, ANSWER_SHARE = 0.5, 0.05
COMMON_TOKENS = 4096  # over nine in ten of those written
SAMPLE = 16_384  # states, for each channel's mean and deviation
EPOCHS, BATCH, RATE, DECAY = 6, 512, 1.2e-3, 0.1
DEPTH = 2  # guesses in a row that it practises
SHARPNESS, STATE_WEIGHT = 3.0, 5.0

Written = tuple[Tensor, Tensor]  # a fact's tokens, and the state that chose each, [tokens, width] in fp16


def random_prompts(examples: Sequence[Example], names: Sequence[str], random: Random) -> list[str]:
    """Any object with any topic, so that a given pair is rare and the network gains nothing by rote."""
    objects = sorted({*names, *(example.object for example in examples)})
    topics = sorted({example.topic for example in examples})

    def prompt() -> str:
        kind = random.choice(("what", *KINDS)) if random.random() < TYPE_SHARE else None
        if random.random() < ANSWER_SHARE:
            example = random.choice(examples)
            return fact_prompt(example.object, example.topic, kind, bare_answer(example.answer))
        return fact_prompt(random.choice(objects), random.choice(topics), kind)

    return [prompt() for _ in range(FACTS_PER_EXAMPLE * len(examples))]


def written_facts(work: Work, bundle: Bundle, prompts: Sequence[str]) -> list[Written]:
    tokenizer = Tokenizer(bundle.tokenizer("llm"))
    model = LookaheadModel(OrtEngine(bundle), "llm", LENGTHS["objects"], tokenizer.encode(FACT_INSTRUCTION))

    def write(chunk: Sequence[str]) -> list[Written]:
        found = []
        for batch in batches(len(chunk), model.rows):
            complete(model, tokenizer, list(map(Draft, chunk[batch])), "\n", FACT_TOKENS)
            for sequence, states in zip(model.sequences(), model.states, strict=False):
                own = slice(sequence["count"])
                found.append(
                    (torch.tensor(sequence["written"][own]).long(), torch.tensor(states[own]).half())
                )
        return found

    return in_chunks(work, bundle.manifest.files["llm.onnx.data"].sha256, "Recording states", prompts, write)


def train_lookahead(llm: CausalModel, facts: Sequence[Written], work: Work, seed: int) -> Lookahead:
    tokens, states = (torch.cat(parts) for parts in zip(*facts, strict=True))
    lengths = torch.tensor([len(each) for each, _ in facts])
    ends = lengths.cumsum(0).repeat_interleave(lengths)
    firsts = ends - lengths.repeat_interleave(lengths)
    common = Counter(tokens.tolist()).most_common(COMMON_TOKENS)
    torch.manual_seed(seed)
    net = Lookahead(llm, sorted(token for token, _ in common)).requires_grad_(False)
    standardize = net.learned.standardize
    standardize.fit(states[:SAMPLE])

    def forecasts(places: Tensor) -> Iterator[tuple[Tensor, Tensor, Tensor, Tensor]]:
        """For each guess in a row: its logits and state, the true one's place, and whether there is one."""
        state, first, last = states[places].float(), states[firsts[places]].float(), ends[places] - 1
        for _ in range(DEPTH):
            logits, state = net(state, tokens[places], first)
            going, places = places < last, torch.minimum(places + 1, last)
            yield logits, state, places, going

    def loss(places: Tensor) -> Tensor:
        """The LLM's own odds and state say far more than its one token does."""
        losses = []
        for logits, state, truth, going in forecasts(places):
            true = states[truth].float()
            odds = functional.cross_entropy(
                logits, (SHARPNESS * net.head(true)).softmax(-1), reduction="none"
            )
            distance = functional.smooth_l1_loss(standardize(state), standardize(true), reduction="none")
            losses.append(going * (odds + STATE_WEIGHT * distance.mean(1)))
        return torch.stack(losses).mean()

    def validate() -> str:
        found = forecasts(usable[:held])
        right = ((logits.argmax(1) == net.places[tokens[truth]])[going] for logits, _, truth, going in found)
        return "right guesses " + ", then ".join(f"{each.float().mean():.1%}" for each in right)

    usable = torch.nonzero(torch.arange(len(tokens)) < ends - 1)[:, 0]
    held = len(usable) // 100
    steps = torch.cat([usable[held + torch.randperm(len(usable) - held)] for _ in range(EPOCHS)]).split(BATCH)
    parameters = list(net.learned.requires_grad_().parameters())
    checkpoint = work.path("lookahead", tokens.tolist(), seed)
    fit(
        "Training the lookahead",
        parameters,
        steps,
        loss,
        rate=RATE,
        decay=DECAY,
        seed=seed,
        checkpoint=checkpoint,
        validate=validate,
    )
    return net.requires_grad_(False)
