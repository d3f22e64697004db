"""The peers' PyTorch models: transformers' own where it has them, and ours for the trained parts."""

from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from kcvqg_export.causal import CausalModel, gpt2
from kcvqg_export.heads import FactScorer, Memory, TopicAttention
from kcvqg_export.layers import Context
from kcvqg_export.lora import add_adapters, merge_adapters
from kcvqg_export.model import ADAPTED, read_header
from kcvqg_export.recipe import load_pretrained

# The layers of transformers' Llama whose rows, in order, make up each of our adapted ones.
LLAMA_LAYERS = {
    "attention.qkv": ("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"),
    "attention.out": ("self_attn.o_proj",),
    "mlp.up": ("mlp.gate_proj", "mlp.up_proj"),
    "mlp.down": ("mlp.down_proj",),
}


def tuned_llm(weights: Path) -> Any:
    """transformers' LLM with the trained adapter merged in."""
    llm, stored = load_pretrained(read_header(weights).recipe.llm, causal=True), load_file(weights)
    for index, layer in enumerate(llm.model.layers):
        for ours, theirs in LLAMA_LAYERS.items():
            up, down = (stored[f"llm.blocks.{index}.{ours}.lora_{side}"].float() for side in ("up", "down"))
            targets = [layer.get_submodule(name).weight.data for name in theirs]
            for target, rows in zip(targets, up.split(list(map(len, targets))), strict=True):
                target.addmm_(rows, down)
    return llm


class _Growing(Context):
    def remember(self, new: Tensor) -> Tensor:
        self.updated.append(torch.cat([self.cache[len(self.updated)], new], 2))
        return self.updated[-1]


class PastDecoder(nn.Module):
    """Our decoder with the usual KV cache: rows are padded on the left, and the past grows each call."""

    def __init__(self, decoder: CausalModel) -> None:
        super().__init__()
        self.decoder = decoder

    def forward(
        self,
        tokens: Tensor,  # [batch, tokens]
        positions: Tensor,
        mask: Tensor,  # [batch, 1, tokens, past + tokens]
        memory_keys: Tensor,
        memory_values: Tensor,
        *past: Tensor,
    ) -> tuple[Tensor, ...]:
        context = _Growing(mask, memory=(memory_keys, memory_values), cache=list(past))
        x = self.decoder.embed(tokens) + nn.functional.embedding(positions, self.decoder.positions)
        return self.decoder.logits(self.decoder.blocks(x, context)[:, -1]), *context.updated


def trained_modules(weights: Path) -> nn.ModuleDict:
    """By graph, the parts that transformers does not have."""
    recipe, stored = read_header(weights).recipe, load_file(weights)
    width, text_width, fact_width = (
        len(stored[f"{head}.standardize.mean"]) for head in ("memory", "focus", "discriminator")
    )
    cross = recipe.cross_heads, recipe.cross_head_width
    memory, decoder = Memory(width, *cross), gpt2(load_pretrained(recipe.decoder, causal=True), *cross)
    add_adapters(decoder, recipe.decoder_rank, ADAPTED)
    modules = nn.ModuleDict(
        {
            "memory": memory,
            "focus": TopicAttention(memory, width, text_width),
            "discriminator": FactScorer(fact_width, width),
            "decoder": decoder,
        }
    )
    own = modules.state_dict()
    for name, tensor in stored.items():
        if not name.startswith(("llm.", "lookahead.")):
            own[name].copy_(tensor)
    merge_adapters(decoder)
    modules["decoder"] = PastDecoder(decoder)
    return modules.requires_grad_(False).eval()
