"""Whichever TensorRT is installed, and building an engine with it. TensorRT-RTX builds without a GPU."""

from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kcvqg.bundle import GPU_TOKENS, Bundle
from kcvqg.errors import DeviceError

if TYPE_CHECKING or find_spec("tensorrt") or not find_spec("tensorrt_rtx"):
    import tensorrt as trt
else:
    import tensorrt_rtx as trt

VERSION = f"{trt.__name__} {trt.__version__}"
RTX = trt.__name__ == "tensorrt_rtx"
if not RTX and int(trt.__version__.split(".")[0]) < 10:
    raise DeviceError(f"{VERSION} is too old: kcvqg needs TensorRT 10 or later, or TensorRT-RTX")

Shapes = tuple[tuple[int, ...], ...]  # the least, the usual and the most
Profile = dict[str, Shapes]
PROMPT, STEP = 0, 1  # a language model's profiles
USUAL_ROWS = {"llm": 8, "fact_encoder": 8}  # one request's, rounded up
USUAL_TOKENS = {"llm": 8, "fact_encoder": 16, "decoder": 40}


class Log(trt.ILogger):
    """Keeps TensorRT's last error for our own, as its calls only say that they failed."""

    def __init__(self) -> None:
        trt.ILogger.__init__(self)
        self._last = ""

    def log(self, severity: trt.ILogger.Severity, msg: str) -> None:
        if int(severity) <= int(trt.ILogger.Severity.ERROR):
            self._last = msg

    def require(self, succeeded: object, action: str) -> None:
        if not succeeded:
            raise DeviceError(f"{VERSION} cannot {action} ({self._last})")


LOG = Log()  # TensorRT keeps the first logger that it is given for the whole process


def profiles(bundle: Bundle, graph: str, rows: int) -> list[Profile]:
    """Tuned for one request at a time, and able to take a batch."""
    cache, counts = bundle.manifest.caches.get(graph), (1, USUAL_ROWS.get(graph, 1), rows)

    def profile(*tokens: int) -> Profile:
        inputs = bundle.manifest.graphs[graph].inputs
        shapes = {name: tuple(map(spec.full_shape, counts, tokens)) for name, spec in inputs.items()}
        if cache:
            shapes |= dict.fromkeys(cache.names, tuple(cache.shape(count, GPU_TOKENS) for count in counts))
        return shapes

    return [profile(1, USUAL_TOKENS.get(graph, 1), GPU_TOKENS), *([profile(1, 1, 1)] if cache else [])]


def build(path: Path, shapes: list[Profile]) -> memoryview:
    """The serialized engine. It is strongly typed: the graph says what is fp16."""
    builder = trt.Builder(LOG)
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = trt.OnnxParser(network, LOG)
    if not parser.parse_from_file(str(path)):
        problems = [parser.get_error(index).desc() for index in range(parser.num_errors)]
        raise DeviceError(f"{VERSION} cannot parse {path.name} ({' '.join(problems[:1])})")
    config = builder.create_builder_config()
    for each in shapes:
        profile = builder.create_optimization_profile()
        for name, (least, usual, most) in each.items():
            profile.set_shape(name, trt.Dims(list(least)), trt.Dims(list(usual)), trt.Dims(list(most)))
        LOG.require(config.add_optimization_profile(profile) >= 0, f"take the shapes of {path.name}")
    engine: Any = builder.build_serialized_network(network, config)
    LOG.require(engine is not None, f"build {path.name}")
    return memoryview(engine)
