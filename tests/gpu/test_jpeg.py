"""nvJPEG's decoders against the CPU's, which is their reference."""

import io
import logging
from contextlib import closing

import cv2
import numpy as np
import pytest
from PIL import Image

from tests.gpu.support import (
    JPEG,
    dog,
    fallback_counts,
    network_input,
    open_pipeline,
    variant,
)
from tests.support.models import blob_picture
from tests.support.parity import partnered, rows_of
from yoloserve.engines.loaders.sources import load_model
from yoloserve.plugins.cuda import Stream
from yoloserve.service import Detector
from yoloserve.service.imaging import tiling
from yoloserve.service.imaging.decode import open_image
from yoloserve.service.imaging.jpeg import read_baseline
from yoloserve.service.imaging.resize import to_input
from yoloserve.service.imaging.tiff import exif_orientation
from yoloserve.service.pipeline.gpu import nvjpeg
from yoloserve.service.pipeline.gpu.comparison import run_views
from yoloserve.service.pipeline.gpu.jpeg_decoder import JpegDecoder
from yoloserve.service.pipeline.gpu.lane import GpuLane
from yoloserve.service.pipeline.gpu.memory import PictureMemory
from yoloserve.service.pipeline.gpu.records import Layout
from yoloserve.service.query import Query

pytestmark = pytest.mark.usefixtures("gpu")


@pytest.mark.parametrize("letterbox", [False, True])
def test_every_jpeg_reaches_the_network_as_on_the_cpu(shared, tiny, device, letterbox):
    model, differences = (
        variant(load_model(tiny), letterbox),
        {},
    )
    lane = GpuLane(model, device.lanes[0].runner)
    files = {p.name: p.read_bytes() for p in sorted((shared / "data/images").glob("*.jpg"))}
    small, large = (Image.fromarray(blob_picture((0, 1, 1), scale=n)) for n in (2, 9))
    small.save(two_pictures := io.BytesIO(), "MPO", save_all=True, append_images=[large])
    files |= {"padded": JPEG + bytes(7), "two pictures": two_pictures.getvalue()}
    jpegs = {name: jpeg for name, data in files.items() if (jpeg := read_baseline(data))}
    places = {name: np.frombuffer(jpeg.data, np.uint8).ctypes.data for name, jpeg in jpegs.items()}
    columns = np.array([(places[n], one.length, one.width, one.height) for n, one in jpegs.items()])
    blocks = device.decoders.batched[0].decode(*columns.T)
    for (name, jpeg), block in zip(jpegs.items(), blocks, strict=True):
        if block is not None:
            expected = open_image(files[name]).decode()
            layout = Layout.dense(jpeg.width, jpeg.height, 3)
            layout = layout.upright(exif_orientation(jpeg.exif) if jpeg.exif else 1)
            assert (layout.height, layout.width) == expected.shape[:2], name
            run_views(lane, layout, block.address, [(tiling.Window(0, 0, *layout[:2]), Query())])
            error = network_input(lane, 0) - to_input(expected, model)
            differences[name] = round(255 * float(np.abs(error).mean()), 2)
    print(differences)
    assert {"padded", *(f"exif_{n}.jpg" for n in range(1, 9))} <= differences.keys()
    assert max(differences.values()) < 2


def test_a_jpeg_that_the_gpu_refuses_is_answered_by_the_cpu_and_said_once(
    blobs, monkeypatch, caplog
):
    sampling = [cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_411]
    unusual = cv2.imencode(".jpg", blob_picture((0, 1, 1), scale=4), sampling)[1].tobytes()

    def fail(*_):
        raise nvjpeg.NvJpegError("status 3")

    with open_pipeline(blobs) as pipeline, caplog.at_level(logging.WARNING):
        expected = rows_of(pipeline.submit(JPEG, Query()).result(60).detections)
        assert "jpeg_on_cpu" not in fallback_counts(pipeline)
        results = [pipeline.submit(unusual, Query()).result(60)]
        monkeypatch.setattr(nvjpeg.NvJpeg, "decode", fail)
        results.append(pipeline.submit(JPEG, Query()).result(60))
        assert fallback_counts(pipeline)["jpeg_on_cpu"] == 2
    assert [partnered(expected, rows_of(result.detections)) for result in results] == [1, 1]
    assert caplog.text.count("the CPU decodes a JPEG") == 1


def test_odd_jpegs_in_one_batch_get_the_cpus_pixels_or_go_there(tiny, device):
    model, lane, files = load_model(tiny), device.lanes[0], []
    for size in [(1, 1), (7, 9), (16, 16), (33, 17), (9000, 8), (8, 9000), (640, 426)]:
        for kind in ("444", "422", "440", "420"):
            sampling = getattr(cv2, f"IMWRITE_JPEG_SAMPLING_FACTOR_{kind}")
            options = [cv2.IMWRITE_JPEG_SAMPLING_FACTOR, sampling, cv2.IMWRITE_JPEG_RST_INTERVAL, 3]
            picture = cv2.resize(np.array([[[40, 90, 200], [50, 99, 190]]], np.uint8), size)
            files.append((cv2.imencode(".jpg", picture, options)[1], size))
    columns = np.array([(file.ctypes.data, file.nbytes, *size) for file, size in files])
    blocks = device.decoders.batched[0].decode(*columns.T)
    print([size for (_, size), block in zip(files, blocks, strict=True) if not block])
    assert all(blocks[-4:])
    for (file, size), block in zip(files, blocks, strict=True):
        if block:
            run_views(
                lane, Layout.dense(*size, 3), block.address, [(tiling.Window(0, 0, *size), Query())]
            )
            expected = to_input(open_image(file.tobytes()).decode(), model)
            assert np.abs(network_input(lane, 0) - expected).mean() < 2 / 255, size


@pytest.mark.parametrize(
    ("backend", "is_progressive"), [("HYBRID", False), ("HYBRID", True), ("CUDA", False)]
)
def test_nvjpegs_software_gives_the_cpus_pixels_in_a_mixed_batch(
    gpu, shared, backend, is_progressive
):
    photo, files = dog(shared), []
    for size in [(1, 1), (7, 9), (33, 17), (501, 333), (9000, 8), (768, 576)]:
        picture = cv2.resize(photo, size)
        for kind in ("444", "422", "440", "420", "grey"):
            sampling = getattr(cv2, f"IMWRITE_JPEG_SAMPLING_FACTOR_{kind.replace('grey', '420')}")
            options = [cv2.IMWRITE_JPEG_SAMPLING_FACTOR, sampling]
            options += [cv2.IMWRITE_JPEG_PROGRESSIVE, int(is_progressive)]
            file = cv2.imencode(".jpg", picture[..., 0] if kind == "grey" else picture, options)[1]
            files += [(file, size, kind)] * 2
    columns = np.array([(file.ctypes.data, file.nbytes, *size) for file, size, _ in files])
    gpu.activate()
    with (
        Stream() as stream,
        closing(PictureMemory(stream)) as memory,
        closing(JpegDecoder(gpu, memory, nvjpeg.Backend[backend])) as decoder,
    ):
        errors = {}
        for (file, *case), block in zip(files, decoder.decode(*columns.T), strict=True):
            expected = open_image(file.tobytes()).decode().ravel().astype(int)
            pixels = stream.download(block.tensor)[: len(expected)] if block else np.inf
            errors[*case] = round(float(np.abs(pixels - expected).mean()), 2)
        del block
    assert max(errors.values()) < 2, errors


@pytest.mark.parametrize("is_progressive", [False, True])
def test_nvjpegs_software_gives_the_cpus_answers_alone_and_in_a_crowd(shared, tiny, is_progressive):
    options = [cv2.IMWRITE_JPEG_PROGRESSIVE, int(is_progressive)]
    photos = [cv2.imread(str(path)) for path in sorted((shared / "data/photos").iterdir())]
    photos.append(cv2.cvtColor(photos[0], cv2.COLOR_BGR2GRAY)[:333, :501])
    files = [cv2.imencode(".jpg", photo, options)[1].tobytes() for photo in photos]
    with Detector(tiny, backend="cpu") as detector:
        expected = [rows_of(detector.detect(file, confidence=0.4)) for file in files]
    with open_pipeline(tiny, "cuda") as pipeline:
        for copies in (1, 60):
            futures = [pipeline.submit(file, Query(0.3)) for file in files * copies]
            found = [rows_of(future.result(60).detections) for future in futures]
            matched = sum(map(partnered, expected * copies, found))
            assert matched >= 0.9 * copies * sum(map(len, expected)) > 0
        assert fallback_counts(pipeline) == {}
