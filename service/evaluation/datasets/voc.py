"""Pascal VOC: an XML file for each picture, from labelImg, CVAT, Roboflow or Label Studio."""

from pathlib import Path
from xml.etree import ElementTree

from .annotation import (
    Annotation,
    ClassList,
    Object,
    box_around_turned,
    box_of_corners,
    number,
    pack,
    stated_size,
)
from .remarks import BadLabel, Remarks

CORNERS = ("xmin", "ymin", "xmax", "ymax")


def read_xml(path: Path) -> ElementTree.Element:
    try:
        return ElementTree.fromstring(path.read_bytes().lstrip())
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise BadLabel(f"it is not well-formed XML: {error}") from None


def read_voc(path: Path, classes: ClassList, remarks: Remarks) -> Annotation | None:
    """None if it is some other kind of XML."""
    root = read_xml(path)
    if root.tag != "annotation":
        return None
    objects = []
    for index, item in enumerate(root.iterfind("object"), 1):
        with remarks.reading(place := f"{path}, object {index}"):
            box = box_of_corners(*(number(item.findtext(f"bndbox/{key}"), key) for key in CORNERS))
            if degrees := item.findtext("attributes/attribute[name='rotation']/value"):  # CVAT's
                box = box_around_turned(box, number(degrees, "rotation"))
            difficult = item.findtext("difficult", "").strip().lower() in ("1", "true")
            if difficult:
                remarks.warn("objects marked difficult need not be found, as in Pascal VOC", place)
            class_id = classes.number_for(item.findtext("name"))
            objects.append(Object(class_id, box, difficult=difficult))
    width, height = (root.findtext(f"size/{key}", "").strip() for key in ("width", "height"))
    size = stated_size(number(width or "0", "width"), number(height or "0", "height"))
    return Annotation(path.stem, classes, pack(objects), size)
