"""A table of plain types is copied in binary, and must land as the stream's text does."""

import pytest

from harness import assert_mirrors

DIGITS = "(random() * 1e15)::bigint::text"
SIGN = "(1 - g % 2 * 2)"
# A value for the row `g`, and the values at the type's edges.
PLAIN = {
    "bool": ("g % 2 = 0", []),
    "int2": ("g - 100", ["-32768", "32767"]),
    "int4": ("g * 7919", ["-2147483648", "2147483647"]),
    "int8": (f"{SIGN} * {DIGITS}::bigint", ["-9223372036854775808", "9223372036854775807"]),
    "float4": ("random() * 10 ^ (g % 60 - 30)", ["-0", "NaN", "-NaN", "-Infinity", "1e-45"]),
    "float8": ("random() * 10 ^ (g - 100)", ["-0", "NaN", "-NaN", "Infinity", "5e-324"]),
    "numeric(38, 0)": (f"{SIGN} * 10::numeric ^ (g % 38)", ["9" * 38, "-" + "9" * 38, "0"]),
    "numeric(38, 37)": ("10::numeric(38, 36) ^ -(g % 38)", ["9." + "9" * 37, "-1e-37"]),
    "numeric(38, 38)": (f"('0.' || {DIGITS} || {DIGITS} || {DIGITS})::numeric", ["0." + "9" * 38]),
    **{
        f"numeric(20, {scale})": (f"{SIGN} * round(({DIGITS} || '.' || {DIGITS})::numeric, g % 20 - 10) / 1e3", ["0"])
        for scale in range(1, 6)
    },
    "price": ("g / 8.0", ["-9999.99"]),
    "date": ("date '2000-01-01' + (g - 100) * 3001", ["4713-01-01 BC", "5874897-12-31", "infinity", "-infinity"]),
    "time": ("time '00:00' + random() * interval '1 day'", ["00:00", "24:00", "23:59:59.999999"]),
    "timestamp": ("timestamp '2000-01-01' + (random() - 0.5) * interval '999 years'", ["4713-01-01 BC", "infinity"]),
    "timestamptz": ("to_timestamp((random() - 0.5) * 1e10)", ["294000-01-01", "-infinity"]),
    "text": ("repeat(E'\\t\\\\N水\\n', g % 4)", ["", "\\N", "PGCOPY"]),
    "varchar(8)": ("g || ' '", []),
    "char(6)": ("g", [""]),
    "name": ("'n' || g", []),
    "json": ("""format('{"g":  %s}', g)::json""", ["null"]),
    "jsonb": ("jsonb_build_array(g, 'a\"b')", ["null", '""']),
    "uuid": ("md5(g::text)::uuid", []),
    "bytea": ("decode(repeat('ff00', g % 3), 'hex')", ["\\xffff"]),
}


@pytest.fixture(autouse=True)
def _log_statements(own_postgres):
    own_postgres.configure(log_statement="all")


def formats_copied(source):
    log = (source.server.home / "server.log").read_text()
    return {name for name in ("binary", "text") if f"TO STDOUT (FORMAT {name})" in log}


def create(source):
    columns = ", ".join(f"c{index} {kind}" for index, kind in enumerate(PLAIN))
    source.execute(f"create domain price as numeric(6, 2); create table t ({columns})")
    source.execute("alter table t replica identity full")


def test_plain_values_land_exactly(source, lake, pipeline):
    create(source)
    values = ", ".join(value for value, _ in PLAIN.values())
    source.execute(f"select setseed(0.5); insert into t select {values} from generate_series(1, 200) g")
    pipeline.run_once()
    assert formats_copied(source) == {"binary"}
    assert_mirrors(source, lake)


def test_the_stream_finds_every_copied_edge_value(source, lake, pipeline):
    """With no key, a delete finds a row only if all its values have the same bits."""
    create(source)
    for index, (_, edges) in enumerate(PLAIN.values()):
        for edge in edges:
            source.execute(f"insert into t (c{index}) values (%s)", edge)
    source.execute("insert into t (c4, c5) values (-'NaN'::float4, -'NaN'::float8)")
    count = source.value("select count(*) from t")
    worker = pipeline.start_synced()
    source.execute("delete from t; insert into t (c0) values (true)")
    worker.wait_synced()
    assert formats_copied(source) == {"binary"}
    assert ([row["c0"] for row in lake.rows("t")], worker.copied_rows()) == ([True], count)


@pytest.mark.parametrize(("kind", "as_text"), [("int", True), ("numeric", False), ("int[]", False), ("oid", False)])
def test_one_column_that_needs_text_has_the_table_copied_so(kind, as_text, source, lake, pipeline):
    value = "{7}" if kind == "int[]" else "7"
    source.execute(f"create table t (id int primary key, v {kind}); insert into t values (1, '{value}')")
    pipeline.configure(tables=[{"name": "t", "textColumns": ["v"] if as_text else []}]).run_once()
    assert formats_copied(source) == {"text"}
    assert lake.rows("t") == [{"id": 1, "v": [7] if kind == "int[]" else "7"}]
