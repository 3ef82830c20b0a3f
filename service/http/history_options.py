"""The query of the history's routes: times, time zones and periods as people write them."""

import difflib
import re
import time
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime, timedelta, tzinfo
from functools import cache
from typing import Any, Literal, TypeVar
from zoneinfo import ZoneInfo, available_timezones

from pydantic import BaseModel, Field, ValidationError

from ..errors import BadOption
from ..store.counts import CountsQuery
from ..store.periods import DAY, LENGTHS
from ..store.records import KINDS, EventQuery
from ..store.totals import QUARTER

LAST_ID, LAST_TIME = 2**63 - 2, 7_258_118_400  # the year 2200
FIRST_TIME = 1e8  # in 1973. A smaller number but 0 is a slip, such as 2026, 31.12 or 0930
MOST_EVENTS, MOST_PERIODS = 10_000, 20_000
TIME = "Unix seconds, ISO 8601 (in `tz` if it has no offset), `today` or `yesterday`."
WORDS = {"minute": "1m", "hour": "1h", "day": "1d", "60m": "1h"}
DAYS_AGO = {"yesterday": 1, "today": 0, "tomorrow": -1}


class Range(BaseModel):
    start: str | None = Field(None, alias="from", description=TIME)
    end: str | None = Field(None, alias="to", description="The first time that is left out.")
    tz: str = Field("UTC", description="A time zone, such as Europe/Paris.")

    @property
    def zone(self) -> tzinfo:
        typed = self.tz.lower()
        # A `+` that is not encoded in an address arrives as a space.
        for spelling in (typed.replace(" ", "_"), typed.replace(" ", "+")):
            if name := time_zones().get(spelling):
                return ZoneInfo(name)
        if re.search(r"\d", typed):  # the nearest name would be another offset's
            raise BadOption(
                f"tz: there is no time zone {self.tz[:64]!r}. An offset does not say when the "
                "clocks change, so give a name such as Europe/Paris"
            )
        cities = {key.rpartition("/")[2]: name for key, name in time_zones().items()}
        names = cities | time_zones()
        near = difflib.get_close_matches(typed[:64].replace(" ", "_"), names, n=1, cutoff=0.75)
        hint = f"did you mean {names[near[0]]}?" if near else "give one such as Europe/Paris"
        raise BadOption(f"tz: there is no time zone {self.tz[:64]!r}; {hint}")

    def times(self) -> tuple[float | None, float | None]:
        zone = self.zone
        start, end = _time("from", self.start, zone), _time("to", self.end, zone)
        if start is not None and end is not None and start >= end:
            raise BadOption("from must be before to, which is left out: a day ends at the next one")
        return start, end


class StreamOptions(Range):
    camera: str | None = Field(None, description="Only this camera's.")
    kind: str = Field("", description=f"Only these, with commas between: {', '.join(KINDS)}.")
    after: int | None = Field(None, ge=0, le=LAST_ID, description="Only those with a higher id.")

    def query(self, **more: Any) -> EventQuery:
        typed = {one.strip().lower() for one in self.kind.split(",")} - {""}
        if unknown := typed - set(KINDS):
            raise BadOption(f"kind: {min(unknown)[:40]!r} is none of {', '.join(KINDS)}")
        kinds, (start, end) = tuple(one for one in KINDS if one in typed), self.times()
        return EventQuery(self.camera, kinds, self.after or 0, start=start, end=end, **more)


class EventsOptions(StreamOptions):
    before: int | None = Field(None, ge=0, le=LAST_ID, description="Only those with a lower id.")
    limit: int = Field(1000, ge=1, le=MOST_EVENTS, description="At most so many.")
    order: Literal["oldest", "newest"] = Field("oldest", description="Which come first.")


class CountsOptions(Range):
    every: str = Field("1h", description=f"A period's length: {', '.join(LENGTHS)}.")
    format: Literal["json", "csv"] = Field("json", description="A CSV has a row for each period.")
    by_class: bool = Field(False, description="Give the CSV columns for each class too.")

    def query(self, camera: str, keep_days: float) -> CountsQuery:
        """With no `from`, it has an hour of minutes, a day of hours or a month of days."""
        typed = self.every.lower()
        if not (length := LENGTHS.get(WORDS.get(typed, typed))):
            raise BadOption(f"every: {self.every[:40]!r} is none of {', '.join(LENGTHS)}")
        start, end = self.times()
        end = max(time.time(), (start or 0) + 1) if end is None else end
        if start is None:
            start = max(0, end - (3600 if length < QUARTER else DAY if length < DAY else 30 * DAY))
        if length < QUARTER and start < time.time() - keep_days * DAY:
            raise BadOption(
                f"single minutes are kept for {keep_days:g} days (--keep-days); for earlier "
                "counts, ask for every=15m or longer"
            )
        if (end - start) / length > MOST_PERIODS:
            raise BadOption(
                f"that is more than {MOST_PERIODS} periods; ask for a shorter range, or longer ones"
            )
        return CountsQuery(camera, start, max(end, start + 1e-3), length, self.zone)


Options = TypeVar("Options", bound=BaseModel)


def read_options(kind: type[Options], query: Iterable[tuple[str, str]]) -> Options:
    """An unknown one is refused, as a misspelt `from` would silently give other numbers."""
    known = [field.alias or name for name, field in kind.model_fields.items()]
    given: dict[str, str] = {}
    for name, value in ((name.strip().lower(), value.strip()) for name, value in query):
        if name == "kind":  # as libraries send a list
            given[name] = f"{given.get(name, '')},{value}"
        elif value and given.setdefault(name, value) != value:
            raise BadOption(f"the option {name[:40]!r} is given twice; it takes one value")
    for name in given.keys() - {*known, "_"}:  # which libraries add, to get past caches
        near = difflib.get_close_matches(name[:40], known, n=1)
        hint = f"did you mean {near[0]}?" if near else f"the options are {', '.join(known)}"
        raise BadOption(f"the option {name[:40]!r} is unknown; {hint}")
    given |= {name: given[name].lower() for name in given.keys() & {"format", "order"}}
    try:
        return kind.model_validate(given)
    except ValidationError as error:
        faults = (f"{fault['loc'][0]}: {fault['msg']}" for fault in error.errors())
        raise BadOption("; ".join(faults)) from None


@cache
def time_zones() -> dict[str, str]:
    """By their names in lower case. The first call reads a few hundred files."""
    return {name.lower(): name for name in sorted(available_timezones())}


def _time(option: str, text: str | None, zone: tzinfo) -> float | None:
    if text is None:
        return None
    seconds = None
    with suppress(ValueError, OverflowError):
        seconds = _seconds(text.lower(), zone)
    if seconds is None or not 0 <= seconds <= LAST_TIME:
        raise BadOption(
            f"{option}: {text[:40]!r} is no time that could have history. Write it as 2026-03-29, "
            "2026-03-29T09:30, yesterday, or Unix time in seconds"
        )
    return seconds


def _seconds(text: str, zone: tzinfo) -> float:
    if text == "now":
        return time.time()
    if text in DAYS_AGO:
        text = str(datetime.now(UTC).astimezone(zone).date() - timedelta(DAYS_AGO[text]))
    if re.fullmatch(r"[\d.e+]+", text) and not re.fullmatch(r"20\d{6}", text):  # that is a date
        if 0 < float(text) < FIRST_TIME:
            raise ValueError
        return float(text)
    with_plus = re.sub(r"(:\d\d(?:\.\d+)?) (\d\d(?::?\d\d)?)$", r"\1+\2", text)
    moment = datetime.fromisoformat(with_plus.upper())
    return moment.replace(tzinfo=moment.tzinfo or zone).timestamp()
