"""`eager`: the same models in fp32, through PyTorch and transformers."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from bench.peers.engine import Generate, PeerEngine, pad_left
from bench.peers.models import trained_modules, tuned_llm
from kcvqg.bundle import WEIGHTS, Bundle
from kcvqg.cores import available_cores
from kcvqg.engine import Graph
from kcvqg.errors import KcvqgError
from kcvqg_export.recipe import load_pretrained
from kcvqg_export.torch_engine import eager_graph


class EagerEngine(PeerEngine):
    device = "eager"

    def __init__(self, bundle: Bundle, place: str = "cpu") -> None:
        super().__init__(bundle)
        if place == "cuda" and not torch.cuda.is_available():
            raise KcvqgError("eager PyTorch on the same GPU needs a CUDA build of PyTorch: install one")
        torch.set_num_threads(available_cores())
        sources = bundle.manifest.sources
        self._place, self._trained = place, trained_modules(bundle.path / WEIGHTS).to(place)
        self._towers = load_pretrained(sources["vision"]).to(place)
        self._bart = load_pretrained(sources["fact_encoder"]).encoder.to(place)

    def put(self, array: np.ndarray) -> Tensor:
        return torch.as_tensor(array, device=self._place)

    @torch.inference_mode()
    def encode(self, graph: str, **inputs: np.ndarray) -> Mapping[str, np.ndarray]:
        towers = self._towers
        model = {"vision": towers.get_image_features, "text": towers.get_text_features}.get(graph, self._bart)
        found = model(**{name: self.put(array) for name, array in inputs.items()})
        return {name: tensor.cpu().numpy() for name, tensor in found.items()}

    def head(self, graph: str) -> Graph:
        return eager_graph(self._trained[graph])

    @torch.inference_mode()
    def decode(self, *inputs: np.ndarray) -> Sequence[np.ndarray | Tensor]:
        logits, *present = self._trained["decoder"](*map(self.put, inputs))
        return logits.cpu().numpy(), *present

    def llm(self) -> Generate:
        model = tuned_llm(self.bundle.path / WEIGHTS).to(self._place)

        @torch.inference_mode()
        def generate(prompts: list[list[int]], limit: int, ends: list[int]) -> list[list[int]]:
            tokens, real = map(self.put, pad_left(prompts))
            written = model.generate(
                tokens,
                attention_mask=real.long(),
                do_sample=False,
                max_new_tokens=limit,
                eos_token_id=ends or None,
                pad_token_id=0,
            )
            return written[:, tokens.shape[1] :].tolist()

        return generate
