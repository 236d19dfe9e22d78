"""Drives the `tailrace` binary against real servers, and reads the lake with DuckDB and pyiceberg."""

from .bank import Bank
from .ducklake import DuckLake
from .iceberg import IcebergLake
from .lake import Lake
from .oracle import assert_mirrors, assert_table_equals
from .outsider import outside_writer
from .pipeline import Pipeline
from .proxies import HttpProxy, Reply, Request, TcpProxy
from .rows import Name, Rows
from .servers import ROOT, S3, Postgres, Standby
from .source import Source, sql_blocks
from .waiting import wait_for
from .worker import Worker, parse_lsn

__all__ = [
    "ROOT",
    "S3",
    "Bank",
    "DuckLake",
    "HttpProxy",
    "IcebergLake",
    "Lake",
    "Name",
    "Pipeline",
    "Postgres",
    "Reply",
    "Request",
    "Rows",
    "Source",
    "Standby",
    "TcpProxy",
    "Worker",
    "assert_mirrors",
    "assert_table_equals",
    "outside_writer",
    "parse_lsn",
    "sql_blocks",
    "wait_for",
]
