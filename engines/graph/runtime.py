"""The one place that imports ONNX Runtime, which is slow to load and reports home unless told."""

import os
from functools import cache
from types import ModuleType


@cache
def runtime() -> ModuleType:
    # It reads this as it is imported. Otherwise it stores a device id, and sends it to Microsoft.
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    onnxruntime.disable_telemetry_events()  # in case the program that uses us imported it first
    return onnxruntime
