"""Models that we do not run, by name, and outputs that no detector can give."""

import re
from pathlib import Path

import numpy as np
from onnx import GraphProto

from yoloserve.plugins.graphs import Reader

from ...errors import ModelError
from .file import ForeignFile, Metadata

TASKS = {
    "segment": "a segmentation model",
    "semantic": "a segmentation model",
    "pose": "a pose model",
    "obb": "a model of oriented boxes (OBB)",
    "classify": "a classifier",
}
DETR = "a DETR, such as RT-DETR, D-FINE or RF-DETR"
DETR_OUTPUTS = ({"dets", "labels"}, {"logits", "pred_boxes"}, {"pred_logits", "pred_boxes"})
ROUNDING = 0.02  # how far a score of a quantised file may lie outside 0..1
COARSEST_STEP = 0.2  # between the scores that a quantised file can give


def _not_run(path: Path, kind: str) -> ModelError:
    return ModelError(
        f"{path} is {kind}, which yoloserve does not run. It runs YOLO detectors of upright "
        "boxes; docs/models.md lists them."
    )


def refuse_by_declaration(path: Path, metadata: Metadata, graph: GraphProto) -> None:
    """Before the graph is run, which for some of these it could not be."""
    texts, operators = metadata.texts, {node.op_type for node in graph.node}
    inputs, outputs = ({value.name for value in side} for side in (graph.input, graph.output))
    if (task := texts.get("task", "detect")) != "detect":
        raise _not_run(path, TASKS.get(task, f"a model for the task {task[:40]!r}"))
    if (
        "GridSample" in operators
        or "orig_target_sizes" in inputs
        or any(names <= outputs for names in DETR_OUTPUTS)
        or "rfdetr_inference" in texts
        or texts.get("head") == "RTDETRDecoder"
        or re.match(r"Ultralytics rt-?detr", texts.get("description", ""), re.IGNORECASE)
    ):
        raise _not_run(path, DETR)
    if operators & {"EfficientNMS_TRT", "BatchedNMS_TRT", "BatchedNMSDynamic_TRT"}:
        raise ModelError(f"{path} ends in TensorRT's NMS plugin. Export it again without NMS.")
    if "YoloLayer_TRT" in operators and "detections" in outputs:
        raise ModelError(
            f"{path} has been through the plugin step of tensorrt_demos. Give the file that its "
            "yolo_to_onnx.py wrote, with --cfg."
        )


def refuse_by_outputs(file: ForeignFile) -> None:
    """For files that have lost their metadata, or never had any."""
    shapes = list(file.outputs.values())
    ranks, first = [len(shape) for shape in shapes], shapes[0]
    ending = {node.op_type for node in file.ending(file.network.outputs)}
    if ranks == [2] and first[1] == 7 and "NonMaxSuppression" in file.operators:
        raise ModelError(f"{file}, as YOLOv7 does with --end2end. Export it with --grid alone.")
    if ranks == [2] or (ranks == [4] and first[2:] == (1, 1)):
        raise _not_run(file.path, TASKS["classify"])
    if {3, 4} <= set(ranks) and "confs" not in file.outputs:
        masks = shapes[ranks.index(4)]
        if masks[2:] == (file.height // 4, file.width // 4):
            raise _not_run(file.path, TASKS["segment"])
    if {"Cos", "Sin"} <= ending:
        raise _not_run(file.path, TASKS["obb"])
    if set(ranks) == {5} and not file.channels_last:
        raise ModelError(
            f"{file}: the raw heads of YOLOv7 or v5, whose anchors are not in the file. Export "
            "YOLOv7 with --grid, and YOLOv5 without --train."
        )
    if ranks != [3] or file.metadata.is_ultralytics:
        return
    picks_boxes = bool(ending & {"TopK", "NonMaxSuppression"})
    if first[2] == 6 and "ArgMax" in ending and not picks_boxes:
        raise ModelError(f"{file}, as DeepStream-Yolo's exports do. Use the model's stock export.")
    # An end-to-end pose model's rows have keypoints behind the corners, the score and the class.
    if picks_boxes and first[1] > first[2] > 7:
        raise _not_run(file.path, TASKS["pose"])
    # Behind its boxes and scores, a pose model joins a third part, of keypoints in pixels.
    (name,) = file.outputs
    has_third = any(node.output == [name] and len(node.input) == 3 for node in file.joins)
    if has_third and file.counts_boxes(first[2], first[1]) and file.values[name][:, 5:].max() > 2:
        raise _not_run(file.path, TASKS["pose"])


def refuse_coarse_scores(file: ForeignFile) -> None:
    """No picture need show this: on most, all the scores round to 0."""
    source = Reader(file.network.nodes, file.network.constants)
    for node in file.joins:
        step = file.steps.get(node.output[0], 0)
        if step > COARSEST_STEP and any(source.producer(name, "Sigmoid") for name in node.input):
            raise ModelError(
                f"{file.path} was ruined when it was quantised: its scores share one scale with "
                f"its boxes, so each is 0 or a multiple of {step:.3g}, and not from 0 to 1. Give "
                "the file from before that, with --precision int8."
            )


def refuse_impossible(file: ForeignFile, family: str, predictions: np.ndarray) -> None:
    if problem := _problem(predictions, max(file.width, file.height)):
        raise ModelError(
            f"{file}. Read as the family {family}, {problem}. It is damaged, or was changed after "
            "its export, or is of another kind. Use the model's stock export."
        )


def _problem(predictions: np.ndarray, side: int) -> str:
    scores, boxes = predictions[:, 4:5] * predictions[:, 5:], predictions[:, :4]
    if not np.isfinite(scores).all() or not np.isfinite(boxes).any():
        return "its outputs are not all numbers (NaN or infinite)"
    if scores.max() > 1 + ROUNDING or scores.min() < -ROUNDING:
        return f"its scores go from {scores.min():.3g} to {scores.max():.3g}, not from 0 to 1"
    boxes = boxes[np.isfinite(boxes).all(axis=1) & boxes.any(axis=1)]  # zeros fill unused rows
    if not len(boxes):
        return ""
    if np.median(np.abs(boxes[:, :2] + boxes[:, 2:] / 2).max(axis=1)) > 2:
        return "its boxes lie far outside the picture, as if in pixels where fractions are due"
    if np.abs(boxes).max() * side < 2:
        return "its boxes all lie in the first pixels, as if in fractions where pixels are due"
    if (boxes[:, 2:] < 0).any(axis=1).mean() > 0.9:
        return "its boxes have negative sizes"
    return ""
