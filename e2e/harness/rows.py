"""One form for a table's contents, whoever read them."""

import uuid
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import pyarrow as pa


class Name(NamedTuple):
    schema: str
    table: str

    @staticmethod
    def of(name: "Name | str") -> "Name":
        """A string is `table` or `schema.table`, with no quoting."""
        if isinstance(name, Name):
            return name
        return Name(*name.split(".", 1)) if "." in name else Name("public", name)

    def __str__(self) -> str:
        return ".".join('"' + part.replace('"', '""') + '"' for part in self)


@dataclass
class Rows:
    """A multiset. Dates and times are days or microseconds from 1970, since Python's own stop at years 1 and 9999."""

    columns: list[tuple[str, str]]
    counts: Counter[tuple[Any, ...]]

    @staticmethod
    def of(columns: list[tuple[str, str]], rows: Iterable[Sequence[Any]]) -> "Rows":
        return Rows(columns, Counter(tuple(map(_comparable, row)) for row in rows))

    @staticmethod
    def of_arrow(table: pa.Table) -> "Rows":
        values = [column.cast(_without_calendar(column.type)).to_pylist() for column in table.columns]
        return Rows.of([(field.name, _kind(field.type)) for field in table.schema], zip(*values, strict=True))

    def difference(self, expected: "Rows") -> str | None:
        if self.columns != expected.columns:
            return f"has the columns\n  {self.columns}\ninstead of\n  {expected.columns}"
        if self.counts == expected.counts:
            return None
        lines = [f"has {self.counts.total()} rows of {[name for name, _ in self.columns]}"]
        for label, rows in (("missing", expected.counts - self.counts), ("extra", self.counts - expected.counts)):
            lines.append(f"{rows.total()} {label}")
            lines += [f"  {count} x {row!r:.300}" for row, count in sorted(rows.items(), key=repr)[:8]]
        if len(missing := expected.counts - self.counts) == len(extra := self.counts - expected.counts) == 1:
            cells = zip(self.columns, *extra, *missing, strict=True)
            lines += [f"{name} is {got!r:.80}, not {want!r:.80}" for (name, _), got, want in cells if got != want]
        return "\n".join(lines)


def _comparable(value: Any) -> Any:
    if isinstance(value, float):
        return repr(value)  # NaN equals NaN, and -0.0 differs from 0.0
    if isinstance(value, list):
        return tuple(map(_comparable, value))
    if isinstance(value, uuid.UUID):
        return str(value)
    return value


def _is_list(arrow: pa.DataType) -> bool:
    return bool(pa.types.is_list(arrow) or pa.types.is_large_list(arrow))


def _without_calendar(arrow: pa.DataType) -> pa.DataType:
    if _is_list(arrow):
        return pa.large_list(_without_calendar(arrow.value_type))
    if pa.types.is_temporal(arrow):
        return pa.int32() if pa.types.is_date32(arrow) else pa.int64()
    return arrow


# DuckDB hands a uuid over as a string.
_KINDS = {
    "int16": "int",
    "int32": "int",
    "int64": "long",
    "large_string": "string",
    "large_binary": "binary",
    "extension<arrow.uuid>": "string",
    "date32[day]": "date",
    "time64[us]": "time",
    "timestamp[us]": "timestamp",
    "timestamp[us, tz=UTC]": "timestamptz",
}


def _kind(arrow: pa.DataType) -> str:
    if _is_list(arrow):
        return f"list<{_kind(arrow.value_type)}>"
    if pa.types.is_decimal(arrow):
        return f"decimal(scale {arrow.scale})"
    return _KINDS.get(str(arrow), str(arrow))
