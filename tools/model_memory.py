"""How much memory each further model costs a process on the CPU.

    python -m tools.model_memory yolov4-tiny

Each copy of the model serves alone and then under load before its cost is read. `--replica` sets
the process up as a server's replica does.
"""

import argparse
import json
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

import yoloserve.service
from yoloserve.service import Detector
from yoloserve.service.tuning import return_freed_memory, tune_process

PHOTO = Path(yoloserve.service.__file__).parent / "web" / "sample.jpg"
CLIENTS = 8


def resident_mib() -> float:
    return psutil.Process().memory_info().rss / 2**20


def serve(detector: Detector, requests: int) -> tuple[float, float]:
    """One client's median in milliseconds, and the images a second for many."""
    photo, times = PHOTO.read_bytes(), []
    for _ in range(requests):
        started = time.perf_counter()
        detector.detect(photo)
        times.append(time.perf_counter() - started)
    started = time.perf_counter()
    with ThreadPoolExecutor(CLIENTS) as clients:
        list(clients.map(detector.detect, [photo] * 2 * requests))
    return 1000 * statistics.median(times), 2 * requests / (time.perf_counter() - started)


def measure(model: str, copies: int, requests: int) -> dict[str, object]:
    before = resident_mib()
    detectors, resident, speeds = [], [], []
    for _ in range(copies):
        detectors.append(Detector(model, backend="cpu"))
        for detector in detectors:  # the earlier ones too, as loading a model may trim them
            speeds.append(serve(detector, requests))
        resident.append(resident_mib())
    for detector in detectors:
        detector.close()
    return {
        "first_mib": round(resident[0] - before),
        "each_further_mib": round((resident[-1] - resident[0]) / (copies - 1)),
        "left_after_closing_mib": round(resident_mib() - before),
        "alone_ms": round(statistics.median(alone for alone, _ in speeds), 1),
        "loaded_per_second": round(statistics.median(rate for _, rate in speeds), 1),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--copies", type=int, default=4, choices=range(2, 17))
    parser.add_argument("--requests", type=int, default=16)
    parser.add_argument("--replica", action="store_true")
    arguments = parser.parse_args()
    if arguments.replica:
        tune_process()
        return_freed_memory()
    print(json.dumps(measure(arguments.model, arguments.copies, arguments.requests)))


if __name__ == "__main__":
    main()
