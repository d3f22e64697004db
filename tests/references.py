from functools import partial

from kcvqg.bundle import Bundle
from kcvqg.ort_engine import OrtEngine
from kcvqg.reference import reference_error


def reference_errors(folder):
    engine = OrtEngine(bundle := Bundle.open(folder))
    return {
        graph: reference_error(bundle, graph, engine, partial(engine.bind, graph))
        for graph in bundle.manifest.graphs
    }
