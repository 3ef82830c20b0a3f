"""The part of accuracy.py that needs the `trackers` package: its ByteTrack, and its IDF1."""

import json
import sys

import numpy as np
import supervision
from trackers import ByteTrackTracker
from trackers.eval.identity import compute_identity_metrics


def tables(frames: list) -> list[np.ndarray]:
    return [np.array(rows, float).reshape(-1, 5) for rows in frames]


def track(found: list[np.ndarray], confidence: float, **options: float) -> list[np.ndarray]:
    tracker, tracks = ByteTrackTracker(**options), []
    for rows in found:
        boxes = tracker.update(supervision.Detections(rows[:, 1:], confidence=rows[:, 0]))
        if len(boxes):
            boxes = boxes[(boxes.tracker_id >= 0) & (boxes.confidence > confidence)]
        tracks.append(np.column_stack([boxes.tracker_id, boxes.xyxy]))
    return tracks


def idf1(labels: list[np.ndarray], tracks: list[np.ndarray]) -> float:
    overlaps = [
        supervision.box_iou_batch(labelled[:, 1:], tracked[:, 1:])
        for labelled, tracked in zip(labels, tracks, strict=True)
    ]
    ids = [[rows[:, 0].astype(int) for rows in frames] for frames in (labels, tracks)]
    return compute_identity_metrics(*ids, overlaps)["IDF1"]


def score(run: dict, confidence: float) -> dict[str, float]:
    found, rate = tables(run["found"]), run["rate"]
    lowered = {"track_activation_threshold": confidence, "high_conf_det_threshold": confidence}
    trackers = {
        "ours": tables(run["ours"]),
        "ByteTrack": track(found, confidence),
        "told the rate": track(found, confidence, frame_rate=rate),
        "and our threshold": track(found, confidence, frame_rate=rate, **lowered),
    }
    return {name: idf1(tables(run["labels"]), tracks) for name, tracks in trackers.items()}


if __name__ == "__main__":
    json.dump([score(run, float(sys.argv[1])) for run in json.load(sys.stdin)], sys.stdout)
