"""Reads a request's options from its query, its form's fields or its JSON. The query wins.

A route with further options subclasses `DetectionOptions`, and gives that to `read_query`, or to
`read_options` if its body may have options too.
"""

import difflib
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Annotated, Any, Generic, Literal, TypeVar, get_origin
from urllib.parse import parse_qs

from pydantic import BaseModel, Field, StrictInt, ValidationError

from ..errors import BadOption
from ..query import (
    CONFIDENCE,
    IOU,
    MAX_DETECTIONS,
    MAX_OVERLAP,
    MIN_TILE,
    OVERLAP,
    Query,
    class_confidences,
    class_numbers,
)
from .forms import Form
from .numbers import plain_decimal, plain_integer

MOST_DETECTIONS = 10_000  # for each image: the time for NMS grows with their number
MOST_NAMED = 8  # unknown options that get a warning each
LISTS = ("classes", "class_confidence")  # a repeated one adds to the list; of others the last wins
ListText = Annotated[str, Field(max_length=1 << 16)]  # each item is looked up among all the labels


class DetectionOptions(BaseModel):
    """Where an option has several types, the first is that of the query and of a form."""

    confidence: float = Field(CONFIDENCE, ge=0, le=1, description="Keep scores above this.")
    class_confidence: ListText | dict[str, float] = Field(
        "", description="Takes the place of confidence for some classes: person:0.6,car:0.4"
    )
    iou: float = Field(
        IOU, ge=0, le=1, description="Drop a box that overlaps a better one by more."
    )
    agnostic: bool = Field(False, description="Drop it even if its class is another.")
    classes: ListText | list[str | int] | StrictInt = Field(
        "", description="Labels or class numbers, with commas between."
    )
    max_detections: int = Field(MAX_DETECTIONS, ge=1, description="For each image.")
    model: str = Field("", description="A name from /models. The default is the first.")
    tile: int | None = Field(None, ge=MIN_TILE, description="Also detect in tiles of this side.")
    overlap: float = Field(OVERLAP, ge=0, le=MAX_OVERLAP, description="Between tiles, as a share.")


class DetectOptions(DetectionOptions):
    format: Literal["json", "jpeg"] = Field("json", description="jpeg draws one image's boxes.")


Values = TypeVar("Values", bound=DetectionOptions)


@dataclass(slots=True)
class Options(Generic[Values]):
    values: Values
    warnings: tuple[str, ...]  # for the reply
    _last: tuple[tuple[str, ...], Query] | None = None

    def query(self, labels: tuple[str, ...]) -> Query:
        """For a model with these labels. It is kept until the model is another."""
        if self._last is None or self._last[0] is not labels:
            self._last = labels, _query(self.values, labels)
        return self._last[1]


@lru_cache(256)  # a client sends the same query again and again
def read_query(kind: type[Values], query_string: bytes) -> Options[Values]:
    """The options of the query alone."""
    return read_options(kind, query_string, Form())


def read_options(kind: type[Values], query_string: bytes, form: Form) -> Options[Values]:
    known = kind.model_fields
    query = parse_qs(query_string.decode(errors="replace"), keep_blank_values=True)
    in_query = _from_texts(kind, query)
    as_written = _from_texts(kind, form.fields)
    in_fields = {
        name: _in_plain_digits(name, value, known[name].annotation)
        for name, value in as_written.items()
        if name not in in_query
    }
    in_json = {name: value for name in known if (value := form.member(name)) is not None}
    try:
        values = kind.model_validate(in_json | in_fields | in_query)
    except ValidationError as error:
        raise BadOption(_describe(error)) from None
    warnings = warn_of_unknown([*query, *form.fields, *form.json], known)
    warnings += _warn_of_overruled(values, in_query, in_json | as_written)
    if "agnostic" in query and "agnostic" not in values.model_fields_set:
        warnings.append("agnostic has no value, and is ignored; write agnostic=true")
    return Options(values, tuple(warnings))


def _from_texts(kind: type[BaseModel], texts: Mapping[str, list[str]]) -> dict[str, Any]:
    """The known options of a query or a form. An empty one counts as not given."""
    given: dict[str, Any] = {}
    for name, field in kind.model_fields.items():
        if values := [text for text in texts.get(name, ()) if text.strip()]:
            if get_origin(field.annotation) is list:
                given[name] = values
            else:
                given[name] = ",".join(values) if name in LISTS else values[-1].strip()
    return given


def _in_plain_digits(name: str, value: Any, annotation: object) -> Any:
    if annotation in (float, float | None):
        return plain_decimal(value)
    if annotation in (int, int | None):
        return plain_integer(name, value, least=MIN_TILE if name == "tile" else 1)
    return value


def _describe(error: ValidationError) -> str:
    """An option with several types has a fault for each. The deepest is nearest to its value."""
    faults: dict[str | int, str] = {}
    for fault in sorted(error.errors(), key=lambda fault: -len(fault["loc"])):
        faults.setdefault(fault["loc"][0], fault["msg"])
    return "; ".join(f"{name}: {message}" for name, message in faults.items())


def _query(values: DetectionOptions, labels: tuple[str, ...]) -> Query:
    classes = [values.classes] if isinstance(values.classes, int) else values.classes
    return Query(
        confidence=values.confidence,
        iou=values.iou,
        # One more than the limit is enough to tell that an image is over it.
        max_detections=min(values.max_detections, MOST_DETECTIONS + 1),
        classes=class_numbers(classes, labels),
        tile=values.tile,
        overlap=values.overlap,
        agnostic=values.agnostic,
        class_confidence=class_confidences(values.class_confidence, labels),
    )


def _warn_of_overruled(
    values: BaseModel, in_query: Mapping[str, Any], in_body: Mapping[str, Any]
) -> list[str]:
    """A client that fills in each option's default may not mean it to win."""
    return [
        f"{name} in the body is ignored, as the query has its default and wins; set it there"
        for name, value in in_query.items()
        if str(in_body.get(name, value)).casefold() != str(value).casefold()
        and getattr(values, name) == type(values).model_fields[name].default
    ]


def warn_of_unknown(given: Iterable[str], known: Collection[str]) -> list[str]:
    """Their values are not repeated, as one may be a key."""
    unknown = [name for name in dict.fromkeys(given) if name not in known]
    warnings = [_unknown(name[:40], tuple(known)) for name in unknown[:MOST_NAMED]]
    if len(unknown) > MOST_NAMED:
        warnings.append(f"{len(unknown) - MOST_NAMED} more unknown options are ignored")
    return warnings


@lru_cache(256)  # the search takes longer than the rest of a request
def _unknown(name: str, known: tuple[str, ...]) -> str:
    nearest = difflib.get_close_matches(name.casefold(), known, n=1, cutoff=0.5)
    advice = f"did you mean {nearest[0]}?" if nearest else f"the options are {', '.join(known)}"
    return f"the option {name!r} is unknown, and is ignored; {advice}"
