"""llama-cpp-python's ordinary API, as `stock` and `smolvlm` use it."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from kcvqg.cores import available_cores

CONTEXT = 256


def load_llama(path: Path) -> Any:
    from llama_cpp import Llama

    cores = available_cores()  # left to itself it takes half of them
    return Llama(
        str(path), n_ctx=CONTEXT, n_threads=cores, n_threads_batch=cores, flash_attn=True, verbose=False
    )


def continue_greedily(
    llama: Any, prompt: Sequence[int], limit: int, ended: Callable[[list[int]], bool]
) -> list[int]:
    """What the prompt has in common with the last one is not read again."""
    written = []
    for token in llama.generate(prompt, temp=0):
        written.append(token)
        if len(written) == limit or ended(written):
            break
    return written
