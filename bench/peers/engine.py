"""What `eager` and `stock` share: an Engine of standard parts beneath kcvqg's own pipeline and caches."""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from kcvqg.engine import Graph, LanguageModel, Tensor
from kcvqg.host_engine import HostEngine
from kcvqg.host_model import HostModel
from kcvqg.tokens import pad
from kcvqg_kernels.select_token import CUT, ENDED

REQUESTS = 16  # in a batch
ROWS = {"llm": 5 * REQUESTS, "fact_encoder": 6 * REQUESTS}

# Continues each prompt greedily, up to a number of tokens or through the first of the given end tokens.
Generate = Callable[[list[list[int]], int, list[int]], list[list[int]]]


def decoder_inputs(cached: int) -> list[str]:
    """The names of PastDecoder's inputs."""
    return [
        "tokens",
        "positions",
        "mask",
        "memory_keys",
        "memory_values",
        *map("past_{}".format, range(cached)),
    ]


def pad_left(rows: Sequence[Sequence[int]]) -> tuple[np.ndarray, np.ndarray]:
    """The tokens, and True where they are real."""
    tokens, real = pad([row[::-1] for row in rows]), pad([[1] * len(row) for row in rows])
    return tokens[:, ::-1].copy(), real[:, ::-1].astype(bool)


class PeerEngine(HostEngine):
    @abstractmethod
    def encode(self, graph: str, **inputs: np.ndarray) -> Mapping[str, np.ndarray]:
        """A pretrained encoder, with transformers' names for its tensors."""

    @abstractmethod
    def head(self, graph: str) -> Graph: ...

    @abstractmethod
    def decode(self, *inputs: Tensor) -> Sequence[Tensor]:
        """PastDecoder, with its logits as a NumPy array."""

    @abstractmethod
    def llm(self) -> Generate: ...

    def rows(self, graph: str) -> int:
        return ROWS.get(graph, REQUESTS)

    def bind(self, graph: str, state: Mapping[str, Tensor] | None = None) -> Graph:
        encoders: dict[str, Callable[..., dict[str, np.ndarray]]] = {
            "vision": self._vision,
            "text": self._text,
            "fact_encoder": self._facts,
        }
        return encoders[graph] if graph in encoders else self.head(graph)

    def language_model(self, graph: str, length: int, prefix: Sequence[int] = ()) -> LanguageModel:
        return _Llm(self, length, prefix) if graph == "llm" else _Decoder(self, length)

    def _vision(self, pixels: Sequence[np.ndarray]) -> dict[str, np.ndarray]:
        found = self.encode("vision", pixel_values=np.stack(pixels))
        return {"patches": found["last_hidden_state"], "embedding": _unit(found["pooler_output"])}

    def _text(self, tokens: np.ndarray) -> dict[str, np.ndarray]:
        return {"vector": _unit(self.encode("text", input_ids=tokens)["pooler_output"])}

    def _facts(self, tokens: np.ndarray, last: np.ndarray) -> dict[str, np.ndarray]:
        mask = (np.arange(last.max() + 1) <= last[:, None]).astype(np.int64)
        found = self.encode("fact_encoder", input_ids=tokens[:, : mask.shape[1]].copy(), attention_mask=mask)
        return {"vector": found["last_hidden_state"][np.arange(len(last)), last]}


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


class _Llm:
    """A library's own generation loop, which has finished by the time that `begin` returns."""

    def __init__(self, engine: PeerEngine, length: int, prefix: Sequence[int]) -> None:
        self.rows, self.room = engine.rows("llm"), length - len(prefix)
        self._generate, self._prefix, self._kinds = engine.llm(), prefix, engine.bundle.kinds("llm")

    def begin(
        self, prompts: Sequence[Sequence[int]], sequences: np.ndarray, memory: Mapping[str, Tensor]
    ) -> None:
        ends = np.flatnonzero(self._kinds & sequences["ends"][0]).tolist()
        whole = [[*self._prefix, *prompt] for prompt in prompts]
        written = self._generate(whole, int(sequences["limit"].max()), ends)
        for sequence, tokens in zip(sequences, written, strict=True):
            tokens = tokens[: sequence["limit"]]
            end = next((count for count, token in enumerate(tokens, 1) if token in ends), None)
            sequence["written"][: len(tokens)] = tokens
            sequence["count"], sequence["state"] = (end, ENDED) if end else (len(tokens), CUT)
        self._sequences = sequences

    def step(self) -> None:
        """No sequence is left live."""

    def sequences(self) -> np.ndarray:
        return self._sequences


class _Decoder(HostModel):
    """Finished sequences leave the batch, as they do in kcvqg."""

    def __init__(self, engine: PeerEngine, length: int) -> None:
        self.rows, self.room, self.kinds = engine.rows("decoder"), length, engine.bundle.kinds("decoder")
        self._engine, self._cache = engine, engine.bundle.manifest.caches["decoder"]

    def reset(self, count: int, memory: Mapping[str, np.ndarray]) -> None:
        self._live, self._real = list(range(count)), np.zeros((count, 0), bool)
        empty = np.zeros((count, self._cache.heads, 0, self._cache.head_width), np.float32)
        arrays = [memory["memory_keys"], memory["memory_values"], *[empty] * (2 * self._cache.layers)]
        self._state = [self._engine.put(np.asarray(array)) for array in arrays]

    def logits(
        self, sequences: Sequence[int], tokens: Sequence[Sequence[int]], starts: Sequence[int]
    ) -> np.ndarray:
        if len(sequences) < len(self._live):
            kept = list(map(self._live.index, sequences))
            self._live, self._real = list(sequences), self._real[kept]
            self._state = [tensor[kept] for tensor in self._state]
        padded, real = pad_left(tokens)
        self._real = np.hstack([self._real, real])
        keys = np.arange(self._real.shape[1])
        queries = keys[-real.shape[1] :, None]
        # Padding attends to itself, or its softmax would have nothing to add up.
        mask = (keys <= queries) & self._real[:, None, None] | (keys == queries)
        positions = (self._real.cumsum(1) - 1).clip(0)[:, -real.shape[1] :]
        logits, *self._state[2:] = self._engine.decode(padded, positions, mask, *self._state)
        return logits
