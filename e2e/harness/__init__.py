"""Drives the `tailrace` binary against real servers, and reads the lake with DuckDB and pyiceberg."""

from .iceberg import IcebergLake
from .lake import Lake
from .oracle import assert_mirrors, assert_table_equals
from .pipeline import Pipeline
from .rows import Name, Rows
from .servers import ROOT, S3, Postgres
from .source import Source, sql_blocks
from .waiting import wait_for
from .worker import Worker, parse_lsn

__all__ = [
    "ROOT",
    "S3",
    "IcebergLake",
    "Lake",
    "Name",
    "Pipeline",
    "Postgres",
    "Rows",
    "Source",
    "Worker",
    "assert_mirrors",
    "assert_table_equals",
    "parse_lsn",
    "sql_blocks",
    "wait_for",
]
