"""`smolvlm`: a small vision-language model in llama.cpp, asked for the question directly."""

import ctypes
import os
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
from llama_cpp import mtmd_cpp as mtmd
from llama_cpp._logger import llama_log_callback

from bench.metering import Tally
from bench.peers import LLM_FILE, PROJECTOR_FILE
from bench.peers.llama import continue_greedily, load_llama
from bench.peers.smolvlm_format import NEW_TOKENS, REPLY, REQUEST, SIZE
from kcvqg import KcvqgError, Question, Request
from kcvqg.images import read_picture
from kcvqg.pipeline import STAGES

# The model's chat template around one whole photo.
BEFORE = "<|im_start|>User:<fake_token_around_image><global-img>"
AFTER = f"<fake_token_around_image>{REQUEST}<end_of_utterance>\nAssistant:{REPLY}"


class SmolVlm:
    """It has the generator's methods that the scenarios call, and counts its own tokens."""

    def __init__(self, folder: Path) -> None:
        self._llama = load_llama(folder / LLM_FILE)
        mtmd.mtmd_helper_log_set(llama_log_callback, None)
        settings = mtmd.mtmd_context_params_default()
        settings.use_gpu = settings.warmup = settings.print_timings = False
        settings.n_threads = self._llama.n_threads
        path = folder / PROJECTOR_FILE
        self._vision = mtmd.mtmd_init_from_file(os.fsencode(path), self._llama.model, settings)
        if not self._vision:
            raise KcvqgError(f"llama.cpp cannot load {path}: delete its folder and run make peers")
        self._before = self._tokens(BEFORE)
        self._llama.eval(self._before)
        self.reset()

    def reset(self) -> None:
        self.tally = Tally()

    def see(self, image: Any) -> list[int]:
        """The prompt up to the photo's end. llama.cpp's cache holds it until the next photo."""
        return self._see(read_picture(image, SIZE))

    def ask(self, image: Any, topic: str) -> Question:
        """`image` is a picture, or what the last `see` gave."""
        start = read = seen = time.perf_counter()
        if not isinstance(prefix := image, list):
            pixels, read = read_picture(image, SIZE), time.perf_counter()
            prefix, seen = self._see(pixels), time.perf_counter()
            self.tally.read += len(prefix) - len(self._before)
        prompt = self._tokens(AFTER.format(topic=topic))
        written = continue_greedily(self._llama, prefix + prompt, NEW_TOKENS, self._ended)
        text = self._text(written).strip()
        self.tally.read += len(prompt)
        self.tally.written["llm"].append(len(written))
        seconds = {"read": read - start, "see": seen - read, "ask": time.perf_counter() - seen}
        timings = {stage: 1000 * seconds.get(stage, 0) for stage in STAGES}
        return Question(text, None, None, [], [], np.empty(0), timings, "cpu")

    def ask_many(self, requests: Iterable[Request]) -> Iterator[Question]:
        return (self.ask(request.image, request.topic) for request in requests)

    def _see(self, pixels: np.ndarray) -> list[int]:
        llama, marker = self._llama, mtmd.mtmd_default_marker()
        llama.n_tokens = len(self._before)
        llama.eval([])  # drops the last photo from the cache
        with ExitStack() as cleanup:
            bitmap = mtmd.mtmd_bitmap_init(SIZE, SIZE, pixels.ctypes.data_as(ctypes.POINTER(ctypes.c_uint8)))
            cleanup.callback(mtmd.mtmd_bitmap_free, bitmap)
            cleanup.callback(mtmd.mtmd_input_chunks_free, chunks := mtmd.mtmd_input_chunks_init())
            text = mtmd.mtmd_input_text(marker, len(marker), False, True)
            _check(mtmd.mtmd_tokenize(self._vision, chunks, text, (mtmd.mtmd_bitmap_p_ctypes * 1)(bitmap), 1))
            # llama.cpp offers the photo twice, as its only tile and as the overview. One is enough.
            *_, whole = (
                chunk
                for index in range(mtmd.mtmd_input_chunks_size(chunks))
                if mtmd.mtmd_input_chunk_get_type(chunk := mtmd.mtmd_input_chunks_get(chunks, index))
                == mtmd.MTMD_INPUT_CHUNK_TYPE_IMAGE
            )
            end = ctypes.c_int32()
            _check(
                mtmd.mtmd_helper_eval_chunk_single(
                    self._vision, llama.ctx, whole, llama.n_tokens, 0, llama.n_batch, False, end
                )
            )
        llama.input_ids[llama.n_tokens : end.value] = 0  # any token will do to stand for the photo
        llama.n_tokens = end.value
        return llama.input_ids[: end.value].tolist()

    def _tokens(self, text: str) -> list[int]:
        return self._llama.tokenize(text.encode(), add_bos=False, special=True)

    def _text(self, tokens: list[int]) -> str:
        return self._llama.detokenize(tokens).decode(errors="replace")

    def _ended(self, written: list[int]) -> bool:
        text = self._text(written).lstrip()
        return written[-1] == self._llama.token_eos() or "?" in text or "\n" in text


def _check(status: int) -> None:
    if status:
        raise KcvqgError(
            f"llama.cpp failed on a photo (status {status}): delete build/peers and make it again"
        )
