"""The frozen encoders, built from transformers' models: SigLIP's or CLIP's towers, and BART's encoder."""

from typing import Any

import torch
from torch import Tensor, nn

from kcvqg_export.layers import (
    Block,
    Context,
    Dense,
    Mlp,
    SelfAttention,
    Stack,
    Table,
    join_heads,
    pick,
    split_heads,
)
from kcvqg_export.ops import attend


def _attention(source: Any) -> SelfAttention:
    qkv = Dense.of(source.q_proj, source.k_proj, source.v_proj)
    return SelfAttention(qkv, Dense.of(source.out_proj), source.num_heads)


def _mlp(source: Any, activation: str) -> Mlp:
    return Mlp(Dense.of(source.fc1), Dense.of(source.fc2), activation)


def _tower_blocks(tower: Any) -> Stack:
    activation = tower.config.hidden_act
    return Stack(
        Block(layer.layer_norm1, _attention(layer.self_attn), layer.layer_norm2, _mlp(layer.mlp, activation))
        for layer in tower.encoder.layers
    )


def _unit(x: Tensor) -> Tensor:
    return nn.functional.normalize(x.float(), dim=-1)


class ProbePool(nn.Module):
    """SigLIP's pooling: one learned query attends to the patches."""

    def __init__(self, head: Any, activation: str) -> None:
        super().__init__()
        attention = head.attention
        weight, bias, width = attention.in_proj_weight, attention.in_proj_bias, attention.embed_dim
        query = nn.functional.linear(head.probe, weight[:width], bias[:width])
        self.query = nn.Buffer(split_heads(query, attention.head_dim).detach())
        self.key_value, self.out = Dense(weight[width:], bias[width:]), Dense.of(attention.out_proj)
        self.norm, self.mlp = head.layernorm, _mlp(head.mlp, activation)

    def forward(self, patches: Tensor) -> Tensor:
        key, value = split_heads(self.key_value(patches), self.query.shape[-1]).chunk(2, 1)
        query = self.query.to(key.dtype).expand(patches.shape[0], -1, -1, -1)
        pooled = self.out(join_heads(attend(query, key, value))).float()
        return (pooled + self.mlp(self.norm(pooled)))[:, 0]


class VisionTower(nn.Module):
    outputs = ("patches", "embedding")

    def __init__(self, model: Any) -> None:
        super().__init__()
        tower = model.vision_model
        self.clip = model.config.model_type == "clip"
        self.patch = tower.config.patch_size
        convolution = tower.embeddings.patch_embedding
        self.embed = Dense(convolution.weight.flatten(1), convolution.bias)
        self.positions = tower.embeddings.position_embedding.weight
        self.class_token = tower.embeddings.class_embedding if self.clip else None
        self.first_norm = tower.pre_layrnorm if self.clip else nn.Identity()
        self.blocks, self.norm = _tower_blocks(tower), tower.post_layernorm
        self.pool = (
            Dense.of(model.visual_projection) if self.clip else ProbePool(tower.head, tower.config.hidden_act)
        )

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """[batch, 3, size, size] -> [batch, patches, width] and a unit vector [batch, embedding]"""
        grid = pixels.unflatten(3, (-1, self.patch)).unflatten(2, (-1, self.patch))
        x = self.embed(grid.permute(0, 2, 4, 1, 3, 5).flatten(3).flatten(1, 2)).float()
        if self.class_token is not None:
            x = torch.cat([self.class_token.expand(x.shape[0], 1, -1), x], 1)
        x = self.norm(self.blocks(self.first_norm(x + self.positions), Context()))
        return (x[:, 1:], _unit(self.pool(x[:, 0]))) if self.clip else (x, _unit(self.pool(x)))


class TextTower(nn.Module):
    outputs = ("vector",)

    def __init__(self, model: Any, end_token: int) -> None:
        super().__init__()
        tower = model.text_model
        self.clip, self.end_token = model.config.model_type == "clip", end_token
        self.embed = Table(tower.embeddings.token_embedding.weight)
        self.positions = tower.embeddings.position_embedding.weight
        self.blocks, self.norm = _tower_blocks(tower), tower.final_layer_norm
        self.project = Dense.of(model.text_projection if self.clip else tower.head)
        length = len(self.positions)
        self.causal = nn.Buffer(torch.ones(1, 1, length, length, dtype=torch.bool).tril())

    def forward(self, tokens: Tensor) -> tuple[Tensor]:
        """[batch, length], padded with the end token -> a unit vector [batch, embedding]"""
        x = self.blocks(self.embed(tokens) + self.positions, Context(self.causal if self.clip else None))
        # CLIP reads the first end token. SigLIP attends to the padding and reads the last position.
        pooled = pick(x, (tokens != self.end_token).sum(1)) if self.clip else x[:, -1]
        return (_unit(self.project(self.norm(pooled))),)


class BartEncoder(nn.Module):
    outputs = ("vector",)

    def __init__(self, model: Any) -> None:
        super().__init__()
        encoder = model.encoder
        self.embed = Table(encoder.embed_tokens.weight * encoder.embed_tokens.embed_scale)
        self.positions = nn.Buffer(encoder.embed_positions.weight[encoder.embed_positions.offset :].detach())
        self.first_norm = encoder.layernorm_embedding
        self.blocks = Stack(
            Block(
                layer.self_attn_layer_norm,
                _attention(layer.self_attn),
                layer.final_layer_norm,
                _mlp(layer, model.config.activation_function),
                post_norm=True,
            )
            for layer in encoder.layers
        )

    def forward(self, tokens: Tensor, last: Tensor) -> tuple[Tensor]:
        """[batch, tokens] and each row's last position -> the state there, [batch, width]"""
        places = torch.arange(tokens.shape[1], device=tokens.device)
        mask = (places <= last[:, None])[:, None, None].expand(-1, 1, tokens.shape[1], -1)
        x = self.first_norm(self.embed(tokens) + nn.functional.embedding(places, self.positions))
        return (pick(self.blocks(x, Context(mask)), last),)
