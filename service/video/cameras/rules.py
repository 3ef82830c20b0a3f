"""A camera's rules for alerts, and how users write them: `crowd: {zone: queue, more_than: 6}`."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ...errors import BadOption
from ...query import Query, class_numbers
from ..keys import known_values, nearest_key
from ..regions import MAX_NAME, Line, Regions, Zone, counted_classes, parse_classes

MAX_RULES = 64
# What makes a rule of each kind, and what else it may have.
KINDS = {
    ("zone", "longer_than"): ("classes", "cooldown"),
    ("zone", "more_than"): ("classes", "cooldown"),
    ("line",): ("direction", "classes", "cooldown"),
    ("down_for",): ("cooldown",),
}
SETTINGS = list(dict.fromkeys(key for own, others in KINDS.items() for key in own + others))
FORMS = (
    "write {zone: NAME, longer_than: SECONDS}, {zone: NAME, more_than: COUNT}, {line: NAME} or "
    "{down_for: SECONDS}"
)


@dataclass(frozen=True)
class Rule:
    """Times are in seconds."""

    name: str
    zone: str | None = None
    longer_than: float | None = None
    more_than: int | None = None
    line: str | None = None
    direction: str | None = None  # none means either
    down_for: float | None = None
    classes: tuple[str | int, ...] | None = None  # none means all that its line or zone counts
    cooldown: float | None = None

    def to_json(self) -> dict[str, Any]:
        """As in the cameras file."""
        values = vars(self) | {"name": None, "classes": list(self.classes or ()) or None}
        return {key: value for key, value in values.items() if value is not None}

    def is_cooling(self, alerted: Mapping[str, float], now: float) -> bool:
        """`alerted` has the time of each rule's last alert. The clock may have been set back."""
        return abs(now - alerted.get(self.name, -math.inf)) < (self.cooldown or 0)

    def watched_labels(self, regions: Regions, labels: Sequence[str], query: Query) -> set[str]:
        """Raises BadOption for a class that could never set it off."""
        if self.down_for is not None:
            return set()
        counting: tuple[Line | Zone, ...] = regions.lines + regions.zones
        region = next(one for one in counting if one.name == (self.line or self.zone))
        counted = counted_classes(region, labels, query).intersection(
            query.classes or range(len(labels))
        )
        try:
            numbers = class_numbers(self.classes, labels)
        except BadOption as error:
            raise BadOption(f"the alert {self.name!r}: {error}") from None
        for number in numbers or ():
            if number not in counted:
                raise BadOption(
                    f"the alert {self.name!r} waits for {labels[number]!r}, which {region.name!r} "
                    "never counts. Add it to the `classes` of that, and of the camera"
                )
        return {labels[number] for number in numbers or counted}


def parse_rules(given: Any, regions: Regions) -> tuple[Rule, ...]:
    """From a camera's `alerts`. Raises BadOption."""
    if not given:
        return ()
    if not isinstance(given, Mapping):
        raise BadOption("alerts should give each rule a name, as in `outage: {down_for: 60}`")
    if len(given) > MAX_RULES:
        raise BadOption(f"there are {len(given)} alerts; the limit is {MAX_RULES}")
    rules: dict[str, Rule] = {}
    for typed, settings in given.items():
        name = str(typed).strip()
        if not 0 < len(name) <= MAX_NAME or not name.isprintable():
            raise BadOption(
                f"the alert {name[:60]!r} needs a name of 1 to {MAX_NAME} printable characters"
            )
        if name in rules:
            raise BadOption(f"two alerts are called {name!r}; give each its own name")
        try:
            rules[name] = _rule(name, settings, regions)
        except BadOption as error:
            raise BadOption(f"the alert {name!r}: {error}") from None
    return tuple(rules.values())


def _rule(name: str, given: Any, regions: Regions) -> Rule:
    values = known_values(given.items(), SETTINGS) if isinstance(given, Mapping) else {}
    kind = next((own for own in KINDS if values.keys() >= set(own)), None)
    if kind is None:
        entering = ". With more_than: 0, it alerts when an empty zone is entered"
        raise BadOption(FORMS + (entering if "zone" in values else ""))
    for key, value in values.items():
        if key not in kind + KINDS[kind]:
            raise BadOption(
                f"{key} does not go with {kind[-1]}, which takes only {', '.join(KINDS[kind])}"
            )
        if key in ("line", "zone"):
            values[key] = _region(key, str(value).strip(), regions)
        elif key == "direction":
            values[key] = _direction(value)
        elif key == "classes":
            values[key] = parse_classes(value)
        else:
            values[key] = _number(key, value)
    return Rule(name, **values)


def _region(kind: str, name: str, regions: Regions) -> str:
    names = [one.name for one in (regions.lines if kind == "line" else regions.zones)]
    if name in names:
        return name
    by_lower = {one.lower(): one for one in names}
    nearest = nearest_key(name.lower(), name, list(by_lower))
    others = f"it has {', '.join(map(repr, names))}" if names else f"add one under {kind}s"
    fix = f"did you mean {by_lower[nearest]!r}?" if nearest else others
    raise BadOption(f"the camera has no {kind} {name[:60]!r}; {fix}")


def _direction(given: Any) -> str:
    if (direction := str(given).strip().lower()) in ("in", "out"):
        return direction
    raise BadOption(f"direction is {str(given)[:60]!r}; write in or out, or leave it out for both")


def _number(key: str, given: Any) -> float:
    try:
        number = float(str(given))
    except ValueError:
        number = math.nan
    if not 0 <= number <= 1e9 or (key == "more_than" and not number.is_integer()):
        what = "a whole number, such as 6" if key == "more_than" else "seconds, such as 120"
        raise BadOption(f"{key} is {str(given)[:60]!r}; give it as {what}")
    return int(number) if number.is_integer() else number
