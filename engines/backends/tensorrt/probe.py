"""Finds out whether this TensorRT takes plugins. Only its parser tells, and that can abort."""

import tempfile
from functools import cache
from pathlib import Path

from yoloserve.plugins import register
from yoloserve.plugins.errors import Error
from yoloserve.plugins.graphs import Writer
from yoloserve.plugins.layers.mish import Mish

from ...child import child_main, run_child
from ...errors import EngineError, Refusal
from ...graph.network import Network
from .builder import child_environment, parse

PROBE_SECONDS = 60  # it takes one or two


class ProbeFailed(EngineError):
    """The probe ended with no answer either way."""


@cache  # an answer is kept, and a failure is not
def takes_plugins() -> bool:
    with tempfile.TemporaryDirectory(prefix="yoloserve-probe-") as folder:
        try:
            run_child(__name__, "", child_environment(Path(folder)), PROBE_SECONDS)
        except Refusal:
            return False
        except Error as error:
            raise ProbeFailed(f"the probe for TensorRT's plugins failed: {error}") from None
    return True


def parse_a_plugin() -> None:
    register()
    graph = Writer()
    output = Mish().write(graph, "x")
    network = Network(graph.nodes, constants={}, input="x", shape=(1, 8), outputs=[output])
    parse(network.to_onnx())


if __name__ == "__main__":
    child_main(lambda _job: parse_a_plugin())
