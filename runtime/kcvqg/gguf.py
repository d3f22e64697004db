"""Facts from any GGUF model, through llama-cpp-python's low-level API, which can batch sequences."""

import ctypes
import os
import weakref
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from kcvqg.cores import available_cores
from kcvqg.decode import Draft, complete, token_kinds
from kcvqg.errors import DeviceError, KcvqgError
from kcvqg.host_model import HostModel
from kcvqg.knowledge import CACHED_FACTS, FACT_TOKENS, LENGTHS, Prompts, whole_facts
from kcvqg.memo import Memo
from kcvqg.prompts import worked_instruction
from kcvqg.records import Fact
from kcvqg.tags import OBJECTS

try:
    import llama_cpp as llama
except ImportError as error:
    raise KcvqgError("a GGUF model needs llama-cpp-python: install kcvqg with its `llama` extra") from error

PREFIX = OBJECTS  # the sequence that holds the instruction; 0 to 4 hold the facts
PIECE_BYTES = 256
ALL_LAYERS = 999
_silence = llama.llama_log_callback(lambda level, text, data: None)


class GgufModel(HostModel):
    """A LanguageModel and its Codec, with `prefix` computed once."""

    rows, room = OBJECTS, max(LENGTHS.values())

    def __init__(self, path: Path, prefix: str, threads: int | None, *, on_gpu: bool = False) -> None:
        if not path.is_file():
            raise KcvqgError(f"there is no GGUF file at {path}")
        llama.llama_log_set(_silence, None)
        llama.llama_backend_init()
        if on_gpu and not llama.llama_supports_gpu_offload():
            raise DeviceError(
                "this llama-cpp-python cannot use a GPU: install it again with CMAKE_ARGS=-DGGML_CUDA=on"
            )
        placement = llama.llama_model_default_params()
        placement.n_gpu_layers = ALL_LAYERS if on_gpu else 0
        model = llama.llama_model_load_from_file(os.fsencode(path), placement)
        if not model:
            raise KcvqgError(f"llama.cpp cannot load {path}: it is damaged, not GGUF, or of a newer kind")
        cleanup = ExitStack()  # frees in reverse order, once this object is gone
        weakref.finalize(self, cleanup.close)
        cleanup.callback(llama.llama_model_free, model)
        self._vocabulary = llama.llama_model_get_vocab(model)
        self.kinds = token_kinds(self, llama.llama_vocab_n_tokens(self._vocabulary))
        tokens = self.encode(prefix, start=True)

        settings = llama.llama_context_default_params()
        settings.n_ctx = settings.n_batch = len(tokens) + OBJECTS * self.room
        settings.n_seq_max, settings.kv_unified = OBJECTS + 1, True
        settings.n_threads = settings.n_threads_batch = threads or available_cores()
        self._context = llama.llama_init_from_model(model, settings)
        if not self._context:
            raise KcvqgError(f"llama.cpp cannot start {path}: it is not a text generator, or memory ran out")
        cleanup.callback(llama.llama_free, self._context)
        self._batch = llama.llama_batch_init(settings.n_batch, 0, 1)
        cleanup.callback(llama.llama_batch_free, self._batch)

        self._offset = 0
        self.logits([PREFIX], [tokens], [0])
        self._offset = len(tokens)

    def encode(self, text: str, *, start: bool = False) -> list[int]:
        data = text.encode()
        tokens = (llama.llama_token * (len(data) + 8))()
        count = llama.llama_tokenize(self._vocabulary, data, len(data), tokens, len(tokens), start, False)
        return tokens[:count]

    def decode(self, tokens: Sequence[int]) -> str:
        buffer, pieces = ctypes.create_string_buffer(PIECE_BYTES), []
        for token in tokens:
            size = llama.llama_token_to_piece(self._vocabulary, token, buffer, PIECE_BYTES, 0, False)
            pieces.append(buffer.raw[: max(size, 0)])
        return b"".join(pieces).decode(errors="replace")

    def reset(self, count: int, memory: Mapping[str, np.ndarray]) -> None:
        cache = llama.llama_get_memory(self._context)
        for sequence in range(OBJECTS):
            llama.llama_memory_seq_rm(cache, sequence, -1, -1)
            llama.llama_memory_seq_cp(cache, PREFIX, sequence, -1, -1)

    def logits(
        self, sequences: Sequence[int], tokens: Sequence[Sequence[int]], starts: Sequence[int]
    ) -> np.ndarray:
        batch, count, ends = self._batch, 0, []
        for sequence, row, start in zip(sequences, tokens, starts, strict=True):
            for position, token in enumerate(row, self._offset + start):
                batch.token[count], batch.pos[count], batch.logits[count] = token, position, False
                batch.n_seq_id[count], batch.seq_id[count][0] = 1, sequence
                count += 1
            batch.logits[count - 1] = True
            ends.append(count - 1)
        batch.n_tokens = count
        if status := llama.llama_decode(self._context, batch):
            raise DeviceError(f"llama.cpp failed to decode (status {status}): try another GGUF file")
        shape = self.kinds.shape
        return np.stack(
            [np.ctypeslib.as_array(llama.llama_get_logits_ith(self._context, end), shape) for end in ends]
        )


class GgufFacts:
    """llama.cpp's sums depend on the batch, so a request's facts are written and cached as one group."""

    def __init__(self, path: Path, threads: int | None, *, on_gpu: bool) -> None:
        model = GgufModel(path, worked_instruction(), threads, on_gpu=on_gpu)

        def write(prompts: Prompts) -> list[Fact]:
            return whole_facts(complete(model, model, list(map(Draft, prompts)), "\n", FACT_TOKENS))

        self._facts: Memo[Prompts, list[Fact]] = Memo(
            lambda requests: list(map(write, requests)), CACHED_FACTS // OBJECTS
        )

    def __call__(self, requests: Sequence[Prompts]) -> list[list[Fact]]:
        return self._facts(requests)
