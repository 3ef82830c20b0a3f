"""The tables as they are today. A change here needs a revision in `migrations/versions`."""

from sqlalchemy import (
    BigInteger,
    Column,
    Double,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
)

metadata = MetaData()
ID = BigInteger().with_variant(Integer, "sqlite")  # in SQLite only INTEGER is the row's own id

events = Table(
    "events",
    metadata,
    Column("id", ID, primary_key=True, autoincrement=False),
    Column("time", Double, nullable=False),
    Column("camera", Text, nullable=False),
    Column("kind", Text, nullable=False),
    Column("details", Text, nullable=False),  # JSON
    Index("events_by_camera", "camera", "kind", "id"),
    Index("events_by_kind", "kind", "id"),
)

# It has one row. A writer locks it first, so ids are committed in their order, even by two
# servers. With a sequence, a reader could pass an id whose transaction is still open.
last_event = Table("last_event", metadata, Column("id", BigInteger, nullable=False))

# Between which ids each hour's events lie. So a range of times is read as a range of ids.
event_hours = Table(
    "event_hours",
    metadata,
    Column("start", ID, primary_key=True, autoincrement=False),
    Column("first_id", BigInteger, nullable=False),
    Column("last_id", BigInteger, nullable=False),
)

pictures = Table(
    "pictures",
    metadata,
    Column("event", ID, primary_key=True, autoincrement=False),
    Column("jpeg", LargeBinary, nullable=False),
)

totals = Table(
    "totals",
    metadata,
    Column("camera", Text, primary_key=True),
    Column("seconds", Integer, primary_key=True),  # the period's length
    Column("start", BigInteger, primary_key=True),
    Column("counts", Text, nullable=False),  # `Totals` as JSON
    sqlite_with_rowid=False,
)

cameras = Table(
    "cameras",
    metadata,
    Column("name", Text, primary_key=True),
    Column("summary", Text, nullable=False),  # `Summary` as JSON
)

camera_settings = Table(
    "camera_settings",
    metadata,
    Column("name", Text, primary_key=True),
    Column("settings", Text, nullable=False),  # JSON
)

cursors = Table(
    "cursors",
    metadata,
    Column("receiver", Text, primary_key=True),
    Column("event", BigInteger, nullable=False),  # the last that it has read
    Column("unfinished", Text, nullable=False),  # JSON
)

servers = Table(
    "servers",
    metadata,
    Column("name", Text, primary_key=True),
    Column("started", Double, nullable=False),
    Column("heartbeat", Double, nullable=False),
    Column("stored", Text, nullable=False),  # JSON: by host, the number of its last record
)

leases = Table(
    "leases",
    metadata,
    Column("name", Text, primary_key=True),  # a camera's, or with a colon anything else's
    Column("holder", Text, nullable=False),
    Column("successor", Text),  # a newer server that has asked for it
)
