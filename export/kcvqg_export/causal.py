"""The two language models that decode with a KV cache: GPT-2 with cross-attention, and the Llama LLM."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from kcvqg_export.layers import Block, Context, CrossAttention, Dense, Mlp, SelfAttention, Stack, Table, pick

MAX_POSITIONS = 256


class CausalModel(nn.Module):
    outputs = ("logits",)

    def __init__(
        self, model: Any, blocks: Iterable[Block], norm: nn.Module, positions: Tensor, *, rotary: bool
    ) -> None:
        """`positions` is [MAX_POSITIONS, width]: embeddings to add or, if rotary, cosines then sines."""
        super().__init__()
        self.embed = Table(model.get_input_embeddings().weight)
        self.positions, self.rotary = nn.Buffer(positions.detach().clone(), persistent=False), rotary
        self.blocks, self.norm, self.head = Stack(blocks), norm, Dense.of(model.lm_head)

    def forward(
        self,
        tokens: Tensor,
        start: Tensor,
        last: Tensor,
        cache: list[Tensor],
        memory_keys: Tensor | None = None,
        memory_values: Tensor | None = None,
        kept: Tensor | None = None,
        spread: Tensor | None = None,
    ) -> tuple[Tensor, ...]:
        """One graph for prompts and single steps: the logits after each row's `last`, then the cache."""
        memory = None if memory_keys is None or memory_values is None else (memory_keys, memory_values)
        sharing = None if kept is None or spread is None else (kept, spread)
        context = Context(memory=memory, start=start, last=last, cache=cache, sharing=sharing)
        return self.logits(pick(self.states(tokens, context), last)), *context.updated

    def states(self, tokens: Tensor, context: Context) -> Tensor:
        """[batch, tokens] -> [batch, tokens, width]. Training calls this without a cache."""
        places = torch.arange(tokens.shape[1], device=tokens.device)[None]
        if context.start is not None:
            places = places + context.start[:, None]
        keys = context.cache[0].shape[2] if context.cache else tokens.shape[1]
        context.mask = (torch.arange(keys, device=tokens.device) <= places[:, :, None])[:, None]
        x, positions = self.embed(tokens), nn.functional.embedding(places, self.positions)
        if self.rotary:
            cos, sin = positions.chunk(2, -1)
            context.rotation = cos, sin
        else:
            x = x + positions
        return context.spread(self.blocks(context.keep(x), context))

    def logits(self, states: Tensor) -> Tensor:
        return self.head(self.norm(states)).float()


def gpt2(model: Any, cross_heads: int, cross_head_width: int) -> CausalModel:
    def dense(convolution: Any) -> Dense:
        return Dense(convolution.weight.T, convolution.bias)

    config, body = model.config, model.transformer
    blocks = []
    for layer in body.h:
        attention = SelfAttention(dense(layer.attn.c_attn), dense(layer.attn.c_proj), config.n_head)
        mlp = Mlp(dense(layer.mlp.c_fc), dense(layer.mlp.c_proj), config.activation_function)
        blocks.append(Block(layer.ln_1, attention, layer.ln_2, mlp))
        blocks[-1].cross = CrossAttention(config.n_embd, cross_heads, cross_head_width)
    return CausalModel(model, blocks, body.ln_f, body.wpe.weight[:MAX_POSITIONS], rotary=False)


def llama(model: Any) -> CausalModel:
    config, body = model.config, model.model

    def norm(source: Any) -> nn.RMSNorm:
        module = nn.RMSNorm(config.hidden_size, config.rms_norm_eps)
        module.weight = source.weight
        return module

    def block(layer: Any) -> Block:
        source, feed = layer.self_attn, layer.mlp
        qkv, out = Dense.of(source.q_proj, source.k_proj, source.v_proj), Dense.of(source.o_proj)
        attention = SelfAttention(qkv, out, config.num_attention_heads, config.num_key_value_heads)
        mlp = Mlp(
            Dense.of(feed.gate_proj, feed.up_proj), Dense.of(feed.down_proj), config.hidden_act, gated=True
        )
        return Block(norm(layer.input_layernorm), attention, norm(layer.post_attention_layernorm), mlp)

    angles = torch.arange(MAX_POSITIONS)[:, None] * body.rotary_emb.inv_freq
    positions = torch.cat([angles.cos(), angles.sin()], -1)
    return CausalModel(model, map(block, body.layers), norm(body.norm), positions, rotary=True)
