"""The oracle itself, on tables that pyiceberg wrote: it must accept equal rows and notice every difference."""

import uuid
from datetime import UTC, date, datetime, time
from decimal import Decimal

import pyarrow as pa
import pytest
from pyiceberg.catalog import load_catalog

from harness import assert_mirrors

KEY = uuid.UUID(int=7)
ROWS = pa.table(
    {
        "id": pa.array([1], pa.int32()),
        "f": pa.array([float("nan")], pa.float32()),
        "z": [-0.0],
        "n": pa.array([Decimal("1.50")], pa.decimal128(6, 2)),
        "u": pa.array([KEY.bytes], pa.uuid()),
        "days": [[date(1969, 12, 31), None]],
        "t": [time(1, 2, 3)],
        "at": pa.array([datetime(2020, 1, 1, tzinfo=UTC)], pa.timestamp("us", "UTC")),
        "c": ["a  "],
    }
)


@pytest.fixture
def twins(source, lake, tmp_path):
    source.execute(f"""create table t (id int, f real, z float8, n numeric(6, 2), u uuid, days date[], t time,
            at timestamptz, c char(3));
        insert into t values (1, 'NaN', '-0', 1.5, '{KEY}', '{{1969-12-31,NULL}}', '01:02:03', '2020-01-01', 'a')""")
    properties = lake.pyiceberg_properties()
    catalog = load_catalog("sql", uri=f"sqlite:///{tmp_path}/catalog.db", warehouse=lake.url(lake.root), **properties)
    catalog.create_namespace("public")
    table = catalog.create_table("public.t", ROWS.schema)
    table.append(ROWS)
    metadata = lake.read_file(table.metadata_location.split("://")[1])
    for name, content in (("v1.metadata.json", metadata), ("version-hint.text", b"1")):
        with lake.files.open_output_stream(f"{lake.root}/public/t/metadata/{name}") as file:
            file.write(content)


@pytest.mark.parametrize("lake", ["iceberg-file", "iceberg-s3"], indirect=True)
def test_the_oracle_accepts_equal_tables(source, lake, twins):
    assert_mirrors(source, lake)
    assert [(row["id"], row["u"]) for row in lake.rows("t")] == [(1, str(KEY))]


def test_the_oracle_notices_each_kind_of_difference(source, lake, twins):
    for change in (
        "insert into t select * from t",
        "delete from t",
        "update t set z = 0",
        "update t set days = '{1969-12-31}'",
        "update t set at = at + '1 microsecond'",
        "alter table t alter c type text",
        "alter table t alter id type bigint",
        "alter table t rename id to key",
        "create table other ()",
    ):
        source.execute(f"begin; {change}")
        with pytest.raises(AssertionError, match="read by DuckDB|the lake has"):
            assert_mirrors(source, lake)
        source.execute("rollback")
