import pytest
from safetensors.numpy import load_file

from kcvqg.bundle import REFERENCE, Bundle
from kcvqg.ort_engine import OrtEngine
from kcvqg_export.model import GRAPHS
from kcvqg_export.verify import relative_error, run_graph


def reference_errors(folder):
    bundle, stored = Bundle.open(folder), load_file(folder / REFERENCE)

    def arrays(prefix):
        return {name.removeprefix(prefix): array for name, array in stored.items() if name.startswith(prefix)}

    def error(graph):
        found = run_graph(
            OrtEngine(bundle), graph, arrays(f"{graph}/input/"), bundle.manifest.caches.get(graph)
        )
        return relative_error(found, arrays(f"{graph}/output/"))

    return {graph: error(graph) for graph in GRAPHS}


def trt_parse_errors(path):
    trt = pytest.importorskip("tensorrt_rtx")
    logger = trt.Logger(trt.Logger.INTERNAL_ERROR)
    builder = trt.Builder(logger)
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = trt.OnnxParser(network, logger)
    if parser.parse_from_file(str(path)):
        return []
    return [str(parser.get_error(index)) for index in range(parser.num_errors)] or ["not parsed"]
