"""`stock`: the same pipeline from Optimum's int8 graphs and a Q8_0 LLM in llama-cpp-python."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from bench.peers import LLM_FILE
from bench.peers.engine import Generate, PeerEngine, decoder_inputs
from bench.peers.llama import continue_greedily, load_llama
from kcvqg.bundle import Bundle
from kcvqg.cores import available_cores
from kcvqg.engine import Graph
from kcvqg.ort_engine import BRIEF_SPIN, import_onnxruntime


class StockEngine(PeerEngine):
    device = "stock"

    def __init__(self, bundle: Bundle, folder: Path) -> None:
        """Of the bundle it reads the tokenizers and the tag vectors, and no graph."""
        super().__init__(bundle)
        ort = import_onnxruntime()
        options = ort.SessionOptions()
        options.intra_op_num_threads = available_cores()
        options.add_session_config_entry(*BRIEF_SPIN)
        self._folder = folder
        self._sessions = {path.stem: ort.InferenceSession(path, options) for path in folder.glob("*.onnx")}
        self._decoder_inputs = decoder_inputs(2 * bundle.manifest.caches["decoder"].layers)

    def rows(self, graph: str) -> int:
        # Photos in one pass would share dynamic int8's scales, which costs accuracy and gains no time.
        return 1 if graph == "vision" else super().rows(graph)

    def put(self, array: np.ndarray) -> np.ndarray:
        return array

    def encode(self, graph: str, **inputs: np.ndarray) -> Mapping[str, np.ndarray]:
        return self.head(graph)(**inputs)

    def head(self, graph: str) -> Graph:
        session = self._sessions[graph]
        names = [output.name for output in session.get_outputs()]

        def run(**inputs: np.ndarray) -> dict[str, np.ndarray]:
            found = session.run(names, {name: np.asarray(rows) for name, rows in inputs.items()})
            return dict(zip(names, found, strict=True))

        return run

    def decode(self, *inputs: np.ndarray) -> Sequence[np.ndarray]:
        return self._sessions["decoder"].run(None, dict(zip(self._decoder_inputs, inputs, strict=True)))

    def llm(self) -> Generate:
        llama = load_llama(self._folder / LLM_FILE)
        return lambda prompts, limit, ends: [
            continue_greedily(llama, prompt, limit, lambda written: written[-1] in ends) for prompt in prompts
        ]
