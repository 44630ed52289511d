"""Alembic's scripts, which `open_store` runs."""
