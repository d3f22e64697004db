"""All of KC-VQG as one PyTorch module, whose children are the bundle's graphs."""

import json
from functools import partial
from pathlib import Path
from typing import Self

import torch
from pydantic import Field, ValidationError
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from kcvqg.bundle import ImageFormat, TextFormat, Version
from kcvqg.errors import KcvqgError
from kcvqg.tokens import Tokenizer
from kcvqg_export.causal import gpt2, llama
from kcvqg_export.encoders import BartEncoder, TextTower, VisionTower
from kcvqg_export.heads import FactScorer, Memory, TopicAttention
from kcvqg_export.lookahead import Lookahead
from kcvqg_export.lora import add_adapters
from kcvqg_export.recipe import Recipe, load_pretrained, source_file

WEIGHTS_FORMAT = 2
ADAPTED = ("attention.qkv", "attention.out", "mlp.up", "mlp.down")


class Header(Version):
    recipe: Recipe
    mentions: dict[str, int]
    followers: dict[int, int] = Field(default_factory=dict)
    lookahead_tokens: list[int] = Field(default_factory=list)


class Kcvqg(nn.Module):
    def __init__(self, recipe: Recipe, *, offline: bool = False) -> None:
        """The pretrained parts, with the trained parts at their initial values."""
        super().__init__()
        file, pretrained = partial(source_file, offline=offline), partial(load_pretrained, offline=offline)
        self.recipe = recipe
        self.mentions: dict[str, int] = {}  # for the tags' priors
        # Each token that the decoder learned to write, with the one that often came next.
        self.followers: dict[int, int] = {}
        self.tokenizers = {
            graph: file(recipe.sources["vision" if graph == "text" else graph], "tokenizer.json")
            for graph in ("text", "llm", "fact_encoder", "decoder")
        }
        towers = pretrained(recipe.vision)
        vision, text = towers.config.vision_config, towers.config.text_config
        preprocessor = json.loads(file(recipe.vision, "preprocessor_config.json").read_bytes())
        self.image_format = ImageFormat(
            size=vision.image_size, mean=preprocessor["image_mean"], std=preprocessor["image_std"]
        )
        end_token = Tokenizer(self.tokenizers["text"], framed=True).encode("")[-1]
        self.text_format = TextFormat(length=text.max_position_embeddings, pad=end_token)

        self.vision, self.text = VisionTower(towers), TextTower(towers, end_token)
        self.memory = Memory(vision.hidden_size, recipe.cross_heads, recipe.cross_head_width)
        self.focus = TopicAttention(self.memory, vision.hidden_size, len(self.text.project.weight))
        self.llm = llama(pretrained(recipe.llm, causal=True))
        self.lookahead: Lookahead | None = None  # it only saves time, so weights may lack it
        self.fact_encoder = BartEncoder(pretrained(recipe.fact_encoder))
        self.discriminator = FactScorer(self.fact_encoder.positions.shape[1], vision.hidden_size)
        self.decoder = gpt2(
            pretrained(recipe.decoder, causal=True), recipe.cross_heads, recipe.cross_head_width
        )
        add_adapters(self.decoder, recipe.decoder_rank, ADAPTED)
        add_adapters(self.llm, recipe.llm_rank, ADAPTED)
        self.requires_grad_(False).eval()

    @classmethod
    def load(cls, path: Path, *, offline: bool = False) -> Self:
        header = read_header(path)
        model = cls(header.recipe, offline=offline)
        model.mentions, model.followers = header.mentions, header.followers
        if header.lookahead_tokens:
            model.lookahead = Lookahead(model.llm, header.lookahead_tokens).requires_grad_(False)
        model.restore(path)
        return model

    def trained(self) -> dict[str, Tensor]:
        """The tensors that a weights file holds."""
        heads = ("memory.", "focus.", "discriminator.", "lookahead.learned.")
        tensors = (*self.named_parameters(), *self.named_buffers())
        return {
            name: tensor
            for name, tensor in tensors
            if name.startswith(heads) or ".lora_" in name or ".cross." in name
        }

    @torch.no_grad()
    def restore(self, path: Path) -> None:
        stored, own = load_file(path), self.trained()
        for name in stored.keys() | own.keys():
            if name not in stored or name not in own or stored[name].shape != own[name].shape:
                raise KcvqgError(f"{path} does not fit its base models, at {name}: train it again")
            own[name].copy_(stored[name])

    def save(self, path: Path) -> None:
        tensors = {name: tensor.detach().half() for name, tensor in self.trained().items()}
        header = Header(
            format=WEIGHTS_FORMAT,
            recipe=self.recipe,
            mentions=self.mentions,
            followers=self.followers,
            lookahead_tokens=self.lookahead.tokens if self.lookahead else [],
        )
        unfinished = path.with_name(f".{path.name}.partial")
        save_file(tensors, unfinished, {"kcvqg": header.model_dump_json()})
        unfinished.replace(path)


def read_header(path: Path) -> Header:
    try:
        with safe_open(path, "pt") as file:
            text = (file.metadata() or {})["kcvqg"]
        if (found := Version.model_validate_json(text).format) != WEIGHTS_FORMAT:
            remedy = "upgrade kcvqg" if found > WEIGHTS_FORMAT else "train it again"
            raise KcvqgError(f"{path} has weights format {found}, not {WEIGHTS_FORMAT}: {remedy}")
        return Header.model_validate_json(text)
    except (OSError, SafetensorError, KeyError, ValidationError) as error:
        raise KcvqgError(f"{path} is not a weights file from kcvqg-train ({error})") from error
