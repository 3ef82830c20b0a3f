"""Each plugin's own `enqueue`, made by its creator from serialised fields, on a real GPU."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.support.layers import CASES
from yoloserve.plugins import cuda
from yoloserve.plugins.cuda import kernels
from yoloserve.plugins.errors import CudaError
from yoloserve.plugins.layers.layer import FLOAT32
from yoloserve.plugins.layers.mish import Mish
from yoloserve.plugins.layers.scatter_nd import ScatterND
from yoloserve.plugins.trt import creators

pytestmark = pytest.mark.usefixtures("gpu")


def run_plugin(trt, layer, inputs, in_graph=False, offset=0):
    """`offset` moves every tensor off its 16-byte boundary by that many values."""
    types = {"float32": trt.float32, "float16": trt.float16, "int32": trt.int32, "int64": trt.int64}
    wanted = layer.field_types()
    values = {name: np.array(v, wanted[name], ndmin=1) for name, v in layer.fields().items()}
    fields = [
        trt.PluginField(name, v, getattr(trt.PluginFieldType, v.dtype.name.upper()))
        for name, v in values.items()
    ]
    creator = creators(trt)[layer.name]
    built = creator.create_plugin("", trt.PluginFieldCollection(fields), trt.TensorRTPhase.BUILD)
    plugin = creator.create_plugin("", built.get_fields_to_serialize(), trt.TensorRTPhase.RUNTIME)

    poison = np.full(
        layer.result_shape(inputs[0].shape), np.nan, layer.result_type(inputs[0].dtype)
    )
    arrays, descriptions, addresses = [*inputs, poison], [], []
    held = [cuda.to_device(np.concatenate([np.zeros(offset, a.dtype), a.ravel()])) for a in arrays]
    for array, tensor in zip(arrays, held, strict=True):
        description = trt.PluginTensorDesc()
        description.dims, description.type = trt.Dims(array.shape), types[array.dtype.name]
        descriptions.append(description)
        addresses.append(tensor.address + offset * array.itemsize)
    stream, sides = cuda.Stream(), (descriptions[:-1], descriptions[-1:])
    workspace = stream.empty((layer.workspace_size([array.shape for array in inputs]),), np.uint8)
    plugin.on_shape_change(*sides)

    def enqueue():
        plugin.enqueue(*sides, addresses[:-1], addresses[-1:], workspace.address, stream.handle)

    if in_graph:
        graph = stream.capture(enqueue)
        cuda.copy(addresses[-1], poison.ctypes.data, poison.nbytes, stream.handle)
        graph.launch()
    else:
        enqueue()
    *after, output = (stream.download(tensor)[offset:] for tensor in held)
    stream.close()
    for before, array in zip(inputs, after, strict=True):
        np.testing.assert_array_equal(array, before.ravel())
    return output.reshape(poison.shape)


@pytest.mark.parametrize(("in_graph", "offset"), [(False, 0), (True, 0), (False, 1)])
@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_enqueue_agrees_with_numpy(trt, case, dtype, in_graph, offset):
    output = run_plugin(trt, case.layer, case.inputs(dtype), in_graph, offset)
    tolerance = 1e-3 if output.dtype == np.float16 else 1e-4
    np.testing.assert_allclose(output, case.expected(dtype), rtol=tolerance, atol=tolerance)


def test_one_duplicate_pillar_wins_whole(trt):
    updates = np.repeat(np.arange(1, 501, dtype=np.float32), 300).reshape(1, 500, 300)
    layer = ScatterND(output_shape=(1, 2, 300), index_shape=(1, 500, 2))
    inputs = [np.ones((1, 2, 300), np.float32), np.ones((1, 500, 2), np.int32), updates]
    ((empty, claimed),) = run_plugin(trt, layer, inputs)
    assert not empty.any()
    assert claimed.min() == claimed.max() >= 1


def test_an_index_out_of_range_writes_nothing(trt):
    data = np.arange(12, dtype=np.float32).reshape(3, 4)
    inputs = [data, np.array([[3], [-4], [2**40]]), np.ones((3, 4), np.float32)]
    np.testing.assert_array_equal(run_plugin(trt, ScatterND(), inputs), data)


def test_a_failed_launch_is_an_error():
    x = cuda.to_device(np.zeros(8, FLOAT32))
    with pytest.raises(CudaError, match="cuLaunchKernel"):
        kernels.load(Mish.source, FLOAT32).launch(
            "apply_mish", (x, x, 8, 20.0), grid=(1,), threads=4096, stream=0
        )


def test_another_thread_frees_a_constant_without_a_warning(capfd, recwarn):
    held = [cuda.to_device(np.arange(8, dtype=FLOAT32))]
    with cuda.Stream() as stream:
        assert stream.download(held[0]).tolist() == list(range(8))
    with ThreadPoolExecutor(1) as other:
        other.submit(held.clear).result()
    assert (capfd.readouterr().err, [str(one.message) for one in recwarn]) == ("", [])
