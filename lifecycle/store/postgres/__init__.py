"""A store in the schema `lifecycle` of a PostgreSQL database, for any number of hosts."""

from lifecycle.store.postgres.store import PostgresStore

__all__ = ["PostgresStore"]
