"""The small trained modules between the pretrained ones. They stay in fp32 in every bundle."""

import torch
from torch import Tensor, nn

from kcvqg.discriminator import HINTS
from kcvqg_export.layers import split_heads

TOPIC_HIDDEN = 512
SCORE_HIDDEN = 256


class Standardize(nn.Module):
    """Zero mean and unit variance for each channel. A few channels dwarf the rest in frozen features."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.mean, self.deviation = nn.Buffer(torch.zeros(width)), nn.Buffer(torch.ones(width))

    def fit(self, samples: Tensor) -> None:
        rows = samples.flatten(0, -2).float()
        self.mean.copy_(rows.mean(0))
        self.deviation.copy_(rows.std(0, correction=0).clamp(min=1e-3))

    def forward(self, x: Tensor) -> Tensor:
        return (x - self.mean) / self.deviation


class Memory(nn.Module):
    """The patches as keys and values, which all of the decoder's layers share."""

    outputs = ("keys", "values")

    def __init__(self, width: int, heads: int, head_width: int) -> None:
        super().__init__()
        self.head_width = head_width
        self.standardize = Standardize(width)
        self.project = nn.Linear(width, 2 * heads * head_width)

    def forward(self, patches: Tensor) -> tuple[Tensor, ...]:
        return self.keys_and_values(self.standardize(patches))

    def keys_and_values(self, x: Tensor) -> tuple[Tensor, ...]:
        return split_heads(self.project(x), self.head_width).chunk(2, 1)


class TopicAttention(nn.Module):
    """The paper's image-topic features: an MLP scores each [e, patch], and r is the weighted sum."""

    outputs = ("attention", "summary", "memory_keys", "memory_values")

    def __init__(self, memory: Memory, width: int, text_width: int) -> None:
        super().__init__()
        self.memory = memory
        self.standardize = Standardize(text_width)
        self.topic = nn.Sequential(
            nn.Linear(text_width, TOPIC_HIDDEN), nn.GELU(), nn.Linear(TOPIC_HIDDEN, width)
        )
        # The first layer over [e, patch], split in two so that e is multiplied once.
        self.from_topic = nn.Linear(width, SCORE_HIDDEN)
        self.from_patch = nn.Linear(width, SCORE_HIDDEN, bias=False)
        self.score = nn.Linear(SCORE_HIDDEN, 1, bias=False)

    def forward(self, patches: Tensor, topic: Tensor, keys: Tensor, values: Tensor) -> tuple[Tensor, ...]:
        """Also gives the decoder's memory: Memory's results, with r's key and value appended."""
        attention, summary = self.attend(patches, topic)
        key, value = self.memory.keys_and_values(summary[:, None, : patches.shape[2]])
        return attention, summary, torch.cat([keys, key], 2), torch.cat([values, value], 2)

    def attend(self, patches: Tensor, topic: Tensor) -> tuple[Tensor, Tensor]:
        """[batch, patches, width] and the text tower's vector -> attention and [r, e]"""
        patches = self.memory.standardize(patches)
        e = self.topic(self.standardize(topic))[:, None]
        attention = self.score(torch.relu(self.from_topic(e) + self.from_patch(patches)))[..., 0].softmax(-1)
        return attention, torch.cat([attention[:, None] @ patches, e], -1)[:, 0]


class FactScorer(nn.Module):
    """The discriminator's MLP over [a fact's BART state, r, e, hints]."""

    outputs = ("scores",)

    def __init__(self, fact_width: int, width: int) -> None:
        super().__init__()
        self.standardize = Standardize(fact_width)
        self.drop = nn.Dropout(0.3)
        self.from_fact = nn.Linear(fact_width, SCORE_HIDDEN // 2)
        self.from_summary = nn.Linear(2 * width, SCORE_HIDDEN // 2, bias=False)
        self.from_hints = nn.Linear(HINTS, SCORE_HIDDEN // 2, bias=False)
        self.score = nn.Linear(SCORE_HIDDEN // 2, 1, bias=False)
        # Whether a fact makes sense, whatever the photo. It is fitted to ratings, after the MLP.
        self.sense, self.sense_bias = nn.Buffer(torch.zeros(fact_width, 1)), nn.Buffer(torch.zeros(1))

    def forward(self, facts: Tensor, hints: Tensor, summary: Tensor) -> tuple[Tensor]:
        """[batch, facts, width], [batch, facts, HINTS], [batch, 2 * width] -> [batch, facts]"""
        facts = self.standardize(facts)
        hidden = self.from_fact(self.drop(facts)) + self.from_summary(self.drop(summary))[:, None]
        # The factor lets four hints be heard beside two thousand other inputs.
        fit = self.score(torch.relu(hidden + self.from_hints(8 * hints)))
        return ((fit + (1 - hints[..., :1]) * (facts @ self.sense + self.sense_bias))[..., 0],)
