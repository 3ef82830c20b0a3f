"""Alembic runs this file, inside the transaction that `Database.open` has begun."""

from alembic import context

attributes = context.config.attributes
context.configure(connection=attributes["connection"], version_table=attributes["version_table"])
context.run_migrations()
