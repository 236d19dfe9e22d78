"""The lake must equal the source."""

from collections.abc import Iterable

from .lake import Lake
from .rows import Name, Rows
from .source import Source


def assert_table_equals(lake: Lake, table: Name | str, expected: Rows) -> None:
    """`expected` is usually `source.rows("select ...")`: names, kinds and order of columns count."""
    for reader, arrow in lake.read(table).items():
        difference = Rows.of_arrow(arrow).difference(expected)
        assert difference is None, f"{Name.of(table)}, read by {reader}, {difference}"


def assert_mirrors(source: Source, lake: Lake, tables: Iterable[Name | str] | None = None) -> None:
    """By default the lake must hold the source's tables and no others."""
    if tables is None:
        tables = source.tables()
        assert lake.tables() == sorted(tables), f"the lake has {lake.tables()}, and the source {tables}"
    names = list(tables)
    assert names, "there is no table to compare"
    for table in names:
        assert_table_equals(lake, table, source.table_rows(table))
