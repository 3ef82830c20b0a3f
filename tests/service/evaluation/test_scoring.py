"""The scorer, against COCO's own rules and against counting by brute force."""

from contextlib import closing

import numpy as np
import pytest
from faster_coco_eval import COCO, COCOeval_faster

from yoloserve.service.evaluation.comparison import Placed, score_in_groups
from yoloserve.service.evaluation.datasets.annotation import Object, pack
from yoloserve.service.evaluation.matching import Group, match
from yoloserve.service.evaluation.mistakes import review
from yoloserve.service.evaluation.scoring import Scorer, entry_for
from yoloserve.service.pool.pool import chunks
from yoloserve.service.results import Detections

LABELS = ("a", "b", "c")


def detections(*rows):
    """Each row is a class, a score and four corners."""
    table = np.array(rows, np.float32).reshape(-1, 6)
    found = Detections(table[:, 0].astype(np.intp), table[:, 1], table[:, 2:])
    return found[found.best_first()]


def random_pictures(seed):
    """On a coarse grid, so that overlaps and scores tie. One has over 100 boxes of a class."""
    random = np.random.default_rng(seed)

    def box():
        corner = random.integers(0, 5, 2)
        return (*corner, *(corner + random.integers(3, 8, 2)))

    return [
        (
            pack(
                Object(random.integers(3), box(), crowd=random.random() < 0.15)
                for _ in range(random.integers(8))
            ),
            detections(
                *([random.integers(3), random.integers(1, 30) / 31, *box()] for _ in range(n))
            ),
        )
        for n in (*random.integers(0, 15, 12), 400)
    ]


def scorer_of(pictures, together=5):
    scorer = Scorer(LABELS, 0.005)
    for group in chunks(pictures, together):
        scorer.add(entry_for(Group.of(*zip(*group, strict=True))))
    return closing(scorer)


def scores_of(pictures):
    with scorer_of(pictures) as scorer:
        return scorer.scores()


def cocos_precisions(pictures):
    def dataset(rows):
        annotations = [
            {"id": number, "image_id": image, "category_id": int(kind), **more}
            | {"bbox": [x1, y1, x2 - x1, y2 - y1], "area": (x2 - x1) * (y2 - y1)}
            for number, (image, kind, (x1, y1, x2, y2), more) in enumerate(rows, 1)
        ]
        images, categories = ([{"id": i} for i in range(len(s))] for s in (pictures, LABELS))
        return COCO({"images": images, "categories": categories, "annotations": annotations})

    wanted, given = [], []
    for image, (objects, found) in enumerate(pictures):
        for one in objects:
            wanted.append(
                (image, one["class_id"], one["box"].tolist(), {"iscrowd": int(one["crowd"])})
            )
        given += [(image, k, box, {"score": s, "iscrowd": 0}) for k, s, box in found.to_list()]
    scorer = COCOeval_faster(
        dataset(wanted), dataset(given), "bbox", print_function=lambda *_: None
    )
    scorer.evaluate()
    scorer.accumulate()
    return scorer.eval["precision"][..., 0, -1]


@pytest.mark.parametrize("seed", range(12))
def test_every_precision_is_cocos(seed):
    pictures = random_pictures(seed)
    overall, *classes = scores_of(pictures)
    expected = cocos_precisions(pictures)
    ours = np.stack([score.precisions for score in classes], axis=-1)
    np.testing.assert_allclose(ours, expected, atol=1e-12)
    assert 0 < overall.ap == pytest.approx(expected.mean())


@pytest.mark.parametrize("seed", range(3))
def test_the_best_confidence_gives_its_figures_and_none_is_better(seed):
    pictures = random_pictures(seed)

    def measured(confidence, class_id):
        right = false = objects = 0
        for labelled, found in pictures:
            if class_id is not None:
                labelled = labelled[labelled["class_id"] == class_id]
                found = found[found.class_ids == class_id]
            matches = match(Group.of([labelled], [found[found.scores > np.float32(confidence)]]))
            right += (matches.hits & 1).sum()
            false += ((matches.hits | matches.ignored) & 1 == 0).sum()
            objects += (~labelled["crowd"]).sum()
        return right / max(1, right + false), right / objects, 2 * right / (right + false + objects)

    for class_id, score in zip((None, 0), scores_of(pictures), strict=False):
        best = score.best
        figures = (best.precision, best.recall, best.f1)
        assert measured(best.confidence, class_id) == pytest.approx(figures)
        others = [measured((step + 0.5) / 31, class_id)[2] for step in range(30)]
        assert max(others) == pytest.approx(best.f1)


@pytest.mark.parametrize(
    ("right", "false", "confidence"),
    [(0.75, 0.5, 0.749), (0.50004, 0.50002, 0.50003), (1, 0.1, 0.999)],
)
def test_the_best_confidence_parts_close_scores(right, false, confidence):
    found = detections([0, right, 0, 0, 9, 9], [0, false, 20, 20, 29, 29])
    best = scores_of([(pack([Object(0, (0, 0, 9, 9))]), found)])[0].best
    assert (best.confidence, best.f1) == (pytest.approx(confidence, abs=1e-5), 1)
    assert np.float32(false) <= np.float32(best.confidence) < np.float32(right)


def test_a_difficult_object_need_not_be_found_and_excuses_one_box():
    objects = pack([Object(0, (0, 0, 9, 9)), Object(0, (20, 20, 29, 29), difficult=True)])
    right, on_it = [0, 0.5, 0, 0, 9, 9], [0, 0.9, 20, 20, 29, 29]
    aps = [scores_of([(objects, detections(right, *[on_it] * n))])[0].ap for n in range(3)]
    assert aps == [1, 1, 0.5]


@pytest.mark.parametrize("together", [1, 2, 4])
def test_confusion_and_the_worst_pictures(together):
    here, there, far = (0, 0, 9, 9), (20, 20, 29, 29), (40, 40, 49, 49)
    pictures = [
        (pack([Object(0, here)]), detections([0, 0.9, *here])),
        (pack([Object(0, here)]), detections([0, 0.2, *here])),  # below the confidence
        (pack([Object(0, here), Object(1, there)]), detections([1, 0.9, *here], [1, 0.8, *far])),
        (pack([Object(1, here)] * 9), detections()),
    ]
    with scorer_of(pictures, together) as scorer:
        result = review(scorer, confidence=0.5, worst=5, unreadable={3})
    assert result.labels == ["a", "b", "background"]
    assert result.confusion.tolist() == [[1, 1, 1], [0, 0, 10], [0, 1, 0]]
    worst = [(one.index, len(one.missed), len(one.false)) for one in result.worst]
    assert worst == [(2, 2, 2), (1, 1, 0)]


def test_a_false_box_is_mixed_up_with_the_nearest_free_object_of_its_own_picture():
    near, nearest = (0, 0, 9, 7), (0, 0, 9, 9)
    false = [[2, score, *nearest] for score in (0.9, 0.8, 0.7)]
    pictures = [
        (pack([Object(0, near), Object(1, nearest)]), detections(*false[:1])),
        (pack([Object(1, nearest)]), detections(*false)),
    ]
    with scorer_of(pictures) as scorer:
        result = review(scorer, confidence=0.5, worst=5, unreadable=())
    assert result.confusion.tolist() == [[0, 0, 0, 1], [0, 0, 2, 0], [0, 0, 0, 0], [0, 0, 2, 0]]


def test_crowded_pictures_are_not_held_together():
    objects, found = pack([Object(0, (0, 0, 9, 9))] * 500), detections(*[[1, 1, 0, 0, 9, 9]] * 500)
    groups = score_in_groups([Placed([objects], [found], None, None)] * 3)
    assert [len(group.errors) for group in groups] == [1, 1, 1]
