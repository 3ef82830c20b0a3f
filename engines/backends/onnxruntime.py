"""The CPU backend: ONNX Runtime."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..graph.lowering import expand, rational_mish, with_predictions
from ..graph.network import Network
from ..graph.winograd import winograd
from ..model import Model
from .runner import Runner


class Session:
    """Runs a network on any number of pictures, from any number of threads."""

    def __init__(self, network: Network, threads: int) -> None:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads  # once this is set, no thread is pinned to a core
        options.log_severity_level = 4  # errors arrive as exceptions
        options.add_session_config_entry("session.force_spinning_stop", "1")
        self._input, self._batch = network.input, max(1, network.shape[0])
        network = replace(network, shape=(self._batch, *network.shape[1:]))
        graph = winograd(rational_mish(expand(network))).to_onnx().SerializeToString()
        self._session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])

    def close(self) -> None:
        """ONNX Runtime frees a session's threads and memory with its last reference."""
        self._session = None

    def run_batch(self, batch: np.ndarray, outputs: Sequence[str]) -> list[np.ndarray]:
        return self._session.run(outputs, {self._input: np.ascontiguousarray(batch)})

    def run(self, images: np.ndarray, outputs: list[str]) -> list[np.ndarray]:
        """One at a time, to stay in the cache. A fixed batch is filled with copies."""
        results = []
        for image in images:
            batch = np.broadcast_to(image, (self._batch, *image.shape))
            results.append(self.run_batch(batch, outputs))
        return [np.stack([array[0] for array in arrays]) for arrays in zip(*results, strict=True)]


class CpuRunner(Runner):
    def __init__(self, model: Model, threads: int) -> None:
        network = with_predictions(model)
        self._session, self._entries = Session(network, threads), 5 + len(model.labels)
        self._raw = model.outputs
        self._predictions = list(network.outputs[len(self._raw) :])

    def run(self, images: np.ndarray) -> np.ndarray:
        parts = self._session.run(images, self._predictions)
        return np.concatenate([p.reshape(len(images), -1, self._entries) for p in parts], axis=1)

    def close(self) -> None:
        self._session.close()

    def raw_outputs(self, images: np.ndarray) -> list[np.ndarray]:
        return self._session.run(images, self._raw)
