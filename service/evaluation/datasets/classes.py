"""Which of a model's classes each class of the labels is."""

import logging
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from itertools import combinations

from yoloserve.engines.loaders.labels import are_numbers, moved_class

from ...errors import RequestError
from .annotation import ClassList

log = logging.getLogger(__name__)

# Darknet's names for six COCO classes, and COCO's own.
COCO_SPELLINGS = {
    "motorbike": "motorcycle",
    "aeroplane": "airplane",
    "sofa": "couch",
    "pottedplant": "potted plant",
    "diningtable": "dining table",
    "tvmonitor": "tv",
}
COCO_IDS = [i for i in range(1, 91) if i not in (12, 26, 29, 30, 45, 66, 68, 69, 71, 83)]


def result_category_ids(labels: Sequence[str]) -> Sequence[int]:
    """In COCO results: COCO's own for a model with COCO's classes, or else class numbers from 1."""
    is_coco = len(labels) == len(COCO_IDS) and (labels[0], labels[-1]) == ("person", "toothbrush")
    return COCO_IDS if is_coco else range(1, len(labels) + 1)


def match_classes(
    classes: ClassList, used: Collection[int], labels: Sequence[str], model: str
) -> dict[int, int]:
    """The model's class for each number that is `used`."""
    matched = _match(classes, used, labels, model)
    if unknown := [classes.names.get(key, str(key)) for key in sorted(used) if key not in matched]:
        fix = "Give --names a file with these names in the model's order"
        if classes.numbering == "yolo":
            fix += ", or --label-names the list that the labels were made with"
        raise RequestError(
            f"{classes.source} has classes that are not among the {len(labels)} labels of {model}: "
            f"{', '.join(map(repr, unknown[:8]))}{' and more' if unknown[8:] else ''}. {fix}"
        )
    for class_id, count in Counter(matched[key] for key in used).items():
        if count > 1:
            merged = ", ".join(repr(classes.names[key]) for key in used if matched[key] == class_id)
            log.warning("%s: the classes %s all count as %r", model, merged, labels[class_id])
    return matched


def require_one_meaning(classes: ClassList, labels_by_model: Mapping[str, Sequence[str]]) -> None:
    """With no class list, each model reads the labels' numbers as its own."""
    if classes.numbering != "yolo" or classes.names:
        return
    for (first, labels), (second, others) in combinations(labels_by_model.items(), 2):
        if (moved := moved_class(labels, others)) is not None:
            raise RequestError(
                f"the labels in {classes.source} have no class list, and the models number their "
                f"classes differently: {labels[moved]!r} is {moved} for {first}, but not for "
                f"{second}. Give --label-names the list that the labels were made with"
            )


def _match(
    classes: ClassList, used: Collection[int], labels: Sequence[str], model: str
) -> dict[int, int]:
    same_numbers = {index: index for index in range(len(labels))}
    if classes.numbering == "results":
        return {key: index for index, key in enumerate(result_category_ids(labels))}
    if classes.numbering == "yolo" and (not classes.names or are_numbers(labels)):
        return same_numbers

    keys = sorted(classes.names)
    if classes.has_parent and len(keys) == len(labels) + 1:
        keys = keys[1:]
    has_order = len(keys) == len(labels) and (classes.numbering != "none" or len(keys) == 1)
    in_order = {key: index for index, key in enumerate(keys)} if has_order else {}
    if in_order and are_numbers(labels) and {classes.names[key] for key in keys} != set(labels):
        log.info("%s has no names, so it takes the classes of %s in order", model, classes.source)
        return in_order

    by_name = {
        key: index
        for key in used
        if key in classes.names
        and (index := _by_name(classes.names[key], labels, in_order.get(key))) is not None
    }
    if len(by_name) == len(used):
        if are_numbers(labels) and not in_order:
            log.warning("%s has no names, so the classes' names are taken as its numbers", model)
        return by_name
    # The same list with some names reworded, as by --names: none that matches has moved.
    may_be_reworded = classes.numbering == "yolo" or all(label.isdigit() for label in labels)
    if may_be_reworded and in_order and not _has_moved(classes, in_order, labels):
        key = min(key for key in used if key not in by_name)
        if key in in_order:
            log.warning(
                "the names in %s are not those of %s, so classes are matched by their order: "
                "%r counts as %r",
                *(classes.source, model, classes.names[key], labels[in_order[key]]),
            )
        return in_order
    return by_name


def _has_moved(classes: ClassList, in_order: dict[int, int], labels: Sequence[str]) -> bool:
    return any(
        _by_name(classes.names[key], labels, index) not in (None, index)
        for key, index in in_order.items()
    )


def _by_name(name: str, labels: Sequence[str], position: int | None) -> int | None:
    """An exact name wins over a loose one. Among equals, the one in the same `position` does."""
    spellings: list[Callable[[str], str]] = [str.strip, _folded, _plain]
    for spelling in spellings:
        wanted = spelling(name)
        found = [index for index, label in enumerate(labels) if spelling(label) == wanted]
        if position in found:
            return position
        if len(found) > 1:
            listed = " or ".join(f"{labels[index]!r} (class {index})" for index in found)
            raise RequestError(
                f"the class {name!r} could be the model's {listed}. Give each its own name, "
                "spelt alike in the labels and in --names"
            )
        if found:
            return found[0]
    return None


def _folded(name: str) -> str:
    return unicodedata.normalize("NFKC", name).strip().casefold()


def _plain(name: str) -> str:
    name = _folded(name).removeprefix("dont_show").strip(" _")
    return re.sub(r"[\s_-]", "", COCO_SPELLINGS.get(name, name))
