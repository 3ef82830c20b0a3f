"""The first schema."""

from alembic import op
from sqlalchemy import BigInteger, Column, Double, Integer, LargeBinary, Text

revision = "1"
down_revision = None

ID = BigInteger().with_variant(Integer, "sqlite")


def upgrade() -> None:
    op.create_table(
        "events",
        Column("id", ID, primary_key=True, autoincrement=False),
        Column("time", Double, nullable=False),
        Column("camera", Text, nullable=False),
        Column("kind", Text, nullable=False),
        Column("details", Text, nullable=False),
    )
    op.create_index("events_by_camera", "events", ["camera", "kind", "id"])
    op.create_index("events_by_kind", "events", ["kind", "id"])
    last_event = op.create_table("last_event", Column("id", BigInteger, nullable=False))
    op.bulk_insert(last_event, [{"id": 0}])
    op.create_table(
        "event_hours",
        Column("start", ID, primary_key=True, autoincrement=False),
        Column("first_id", BigInteger, nullable=False),
        Column("last_id", BigInteger, nullable=False),
    )
    op.create_table(
        "pictures",
        Column("event", ID, primary_key=True, autoincrement=False),
        Column("jpeg", LargeBinary, nullable=False),
    )
    op.create_table(
        "totals",
        Column("camera", Text, primary_key=True),
        Column("seconds", Integer, primary_key=True),
        Column("start", BigInteger, primary_key=True),
        Column("counts", Text, nullable=False),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "cameras",
        Column("name", Text, primary_key=True),
        Column("summary", Text, nullable=False),
    )
    op.create_table(
        "camera_settings",
        Column("name", Text, primary_key=True),
        Column("settings", Text, nullable=False),
    )
    op.create_table(
        "cursors",
        Column("receiver", Text, primary_key=True),
        Column("event", BigInteger, nullable=False),
        Column("unfinished", Text, nullable=False),
    )
    op.create_table(
        "servers",
        Column("name", Text, primary_key=True),
        Column("started", Double, nullable=False),
        Column("heartbeat", Double, nullable=False),
        Column("stored", Text, nullable=False),
    )
    op.create_table(
        "leases",
        Column("name", Text, primary_key=True),
        Column("holder", Text, nullable=False),
        Column("successor", Text),
    )
