"""What is handed to the store about a camera, and what it keeps of one. Times are Unix times."""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, get_args

Kind = Literal["cross", "enter", "exit", "up", "down", "alert"]
KINDS: tuple[Kind, ...] = get_args(Kind)


class NewEvent(NamedTuple):
    """It has no id yet. `up` and `down` are not given, but follow from the next two records."""

    camera: str
    time: float
    kind: Kind
    details: dict[str, Any]  # the rest of its JSON
    picture: bytes | None = None  # a JPEG


class Progress(NamedTuple):
    """The camera has been watched up to this time, and from now on has these lines and zones."""

    camera: str
    time: float
    next_id: int
    lines: tuple[str, ...]
    zones: tuple[str, ...]


class Outage(NamedTuple):
    """The camera was last seen at this time."""

    camera: str
    time: float
    next_id: int
    cause: str
    is_final: bool = False  # its host has stopped reading it


class HostEnded(NamedTuple):
    """Whatever that host has left open is to be closed."""

    host: str
    cause: str


Record = NewEvent | Progress | Outage | HostEnded


class Numbered(NamedTuple):
    host: str
    number: int  # 0 for the `progress` of a batch
    record: Record


class Batch(NamedTuple):
    """The next of a host's records. It keeps each until a `Receipt` says that it is stored."""

    after: int  # the last receipt's `received`
    records: list[tuple[int, Record]]  # with their numbers, which grow
    progress: list[Progress]  # of its live cameras, if no record is left over for the next batch
    unsent: int = 0  # records that are left over
    lost: int = 0  # events for which it has had no room, since it started


class Receipt(NamedTuple):
    received: int  # the number of the last record that this hub has; 0 after its restart
    stored: int


@dataclass
class Summary:
    """All that a camera's records have added up to, but for the totals of each period."""

    crossings: dict[str, dict[str, dict[str, int]]] = field(default_factory=dict)  # line, label
    # The same for lines that it no longer has. One that returns goes on from there.
    removed: dict[str, dict[str, dict[str, int]]] = field(default_factory=dict)
    # By zone and then by track id: the track's label, and when it entered.
    inside: dict[str, dict[str, tuple[str, float]]] = field(default_factory=dict)
    next_id: int = 1
    alerted: dict[str, float] = field(default_factory=dict)  # by rule, the time of its last alert
    state: Literal["new", "up", "down"] = "new"
    seen: float = 0  # until when it was watched; so while it is down, since when
    host: str | None = None  # that is reading it
    # Since it passed to another server: the time before which that one's first records are dropped.
    counted_until: float = 0


@dataclass(frozen=True)
class StoreState:
    """For `/cameras` and the metrics."""

    state: Literal["ok", "away"]
    error: str | None
    waiting: int  # events that are not stored yet
    lost: int


@dataclass(frozen=True)
class EventQuery:
    camera: str | None = None
    kinds: tuple[Kind, ...] = ()  # empty for all
    after: int = 0
    before: int | None = None
    start: float | None = None
    end: float | None = None  # the first time that is left out
    limit: int = 1000
    is_newest_first: bool = False

    def matches(self, event: dict[str, Any]) -> bool:
        """By all but its id."""
        return (
            self.camera in (None, event["camera"])
            and (not self.kinds or event["kind"] in self.kinds)
            and (self.start is None or event["time"] >= self.start)
            and (self.end is None or event["time"] < self.end)
        )


class Cursor(NamedTuple):
    """How far a webhook or a broker has got."""

    event: int  # the id of the last that its sender has read
    unfinished: list[Any]  # the ids of alerts to retry, or the topics to clear one day


class EventPage(NamedTuple):
    events: list[dict[str, Any]]
    read_to: int  # the `after` for the next page, which may be beyond the last that matched
