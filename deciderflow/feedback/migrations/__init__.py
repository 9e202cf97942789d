"""Alembic's scripts for the review store."""
