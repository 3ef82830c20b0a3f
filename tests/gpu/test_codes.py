"""A trained Mish model that every clone has, in FP16 against FP32."""

import cv2
import numpy as np

from tests.support.models import encode
from tests.support.parity import partnered, rows_of
from yoloserve.service import Detector
from yoloserve.service.cli.bench import SAMPLE


def test_fp16_agrees_with_fp32_and_that_with_the_cpu(gpu, trt):
    sample = cv2.imread(str(SAMPLE))
    images = [
        encode(np.rot90(sample, turns), kind) for turns in range(4) for kind in (".jpg", ".png")
    ]
    detectors = [Detector("codes", backend="cpu")]
    detectors += [Detector("codes", backend="tensorrt", precision=p) for p in ("fp32", "fp16")]
    for image in images:
        cpu, full, half = (rows_of(detector.detect(image)) for detector in detectors)
        assert partnered(cpu, full) == len(cpu) == len(full)
        assert partnered(full, half) == len(full) == len(half) >= 7
