"""Alembic's revisions of the schema. A store is brought up to date when it is opened."""
