"""The server that most people write: FastAPI and OpenCV round TensorRT, one image at a time.

python -m tools.peers.usual_server --model MODEL.cfg --port 8000
"""

import argparse
from pathlib import Path

import cv2
import numpy as np
import uvicorn
from fastapi import FastAPI, Request

from yoloserve.engines.graph.lowering import with_boxes
from yoloserve.engines.loaders.sources import load_model

from .networks import plain_runner


def create_app(cfg: Path) -> FastAPI:
    model, app = load_model(cfg), FastAPI()
    network = with_boxes(model)
    # Each box's best class is picked on the GPU, which spares copying every score back.
    graph = network.writer()
    best = graph.op("Cast", graph.op("ArgMax", "confs", axis=2), to=1)
    columns = graph.op("Reshape", "boxes", [0, 0, 4]), graph.op("ReduceMax", "confs", [2]), best
    table = graph.op("Concat", *columns, axis=2)
    runner = plain_runner(network.extended(graph, [table]), model.output.tensors, 1)

    @app.post("/detect")
    async def detect(request: Request) -> list[dict]:
        picture = cv2.imdecode(np.frombuffer(await request.body(), np.uint8), cv2.IMREAD_COLOR)
        blob = cv2.dnn.blobFromImage(picture, 1 / 255, (model.width, model.height), swapRB=True)
        runner.gpu.activate()
        runner.stream.upload(runner.input, blob)
        runner.enqueue(1)
        found = runner.download_raw(1)[0].reshape(-1, 6)
        found = found[found[:, 4] > 0.25]
        boxes = np.hstack([found[:, :2], found[:, 2:4] - found[:, :2]]) * (picture.shape[1::-1] * 2)
        kept = cv2.dnn.NMSBoxesBatched(boxes, found[:, 4], found[:, 5].astype(np.int32), 0.25, 0.45)
        return [
            {"class_id": int(found[i, 5]), "score": float(found[i, 4]), "box": boxes[i].tolist()}
            for i in kept
        ]

    return app


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--model", type=Path, required=True)
    parser.add_argument("--port", type=int, default=8000)
    arguments = parser.parse_args()
    uvicorn.run(create_app(arguments.model), port=arguments.port, access_log=False)
