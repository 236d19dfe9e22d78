"""Real Debezium and Tailrace read the same changes. Every field is equal, or differs as docs/rabbitmq.md says."""

import json
import subprocess
from pathlib import Path

from harness import wait_for
from harness.servers import TESTBED_HOME, clean_environment

SETTINGS = {
    "converter.schemas.enable": "false",
    "decimal.handling.mode": "string",
    "time.precision.mode": "isostring",
    "interval.handling.mode": "string",
    "tombstones.on.delete": "false",
    "skipped.operations": "none",
    "extended.headers.enabled": "false",
}
OWN_TIMES = ["ts_ms", "ts_us", "ts_ns"]
SAME = [
    ("smallint", "-32768"), ("integer", "7"), ("bigint", "9223372036854775807"), ("boolean", "true"),
    ("real", "0.1"), ("float8", "1e-300"), ("float8", "NaN"), ("float8", "-Infinity"),
    ("numeric(20,4)", "-0.05"), ("numeric", "123456789012345678901234567890123456789012.50"),
    ("text", 'a"\\\n\x01é'), ("text", None), ("varchar(9)", ""), ("char(3)", "a"), ("mood", "ok"),
    ("bytea", "\\x00ff"), ("uuid", "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"),
    ("json", '{"a":  1}'), ("jsonb", '{"a":  1}'), ("xml", "<a/>"), ("inet", "10.0.0.1/8"), ("int4range", "[1,5)"),
    ("timestamptz", "2024-02-29 01:00:00.123456+02"), ("timestamptz", "2024-02-29 01:00+02"),
    ("int[]", "{1,NULL}"), ("text[]", "{a,b}"), ("numeric(3,1)[]", "{1}"), ("uuid[]", "{}"),
]  # fmt: skip
# The type, the value, Debezium's JSON and ours.
DIFFERENT = [
    ("date", "1969-12-31", "1969-12-31Z", "1969-12-31"),
    ("time", "01:02:03.5", "01:02:03.5Z", "01:02:03.500000"),
    ("timetz", "01:02:03+02", "23:02:03Z", "01:02:03+02"),
    ("timestamp", "2024-02-29 01:02:03.5", "2024-02-29T01:02:03.5Z", "2024-02-29T01:02:03.500000"),
    ("timestamptz", "infinity", "infinity", "9999-12-31T23:59:59.999999Z"),
    ("interval", "1 mon 2 days 3 hours", "P0Y1M2DT3H0M0S", "1 mon 2 days 03:00:00"),
    ("numeric", "NaN", "NAN", "NaN"),
    ("money", "12.5", "12.50", "$12.50"),
    ("bit(1)", "1", True, "1"),
    ("bit(10)", "1000000001", "AQI=", "1000000001"),
    ("point", "(1,2)", {"x": 1, "y": 2, "wkb": "AQEAAAAAAAAAAADwPwAAAAAAAABA", "srid": None}, "(1,2)"),
]
VALUES = [value[:2] for value in SAME + DIFFERENT]
CHANGES = """
    insert into keyed values (2, 'b', 5, (select string_agg(md5(g::text), '') from generate_series(1, 500) g));
    update keyed set v = 'c' where id = 2;
    begin; update keyed set id = 3 where id = 1; delete from keyed where id = 3;
        insert into whole values (1, 'a'); commit;
    update whole set v = 'b'; update whole set id = 2; delete from whole; truncate keyed, whole"""


def test_messages_differ_from_debeziums_only_as_documented(source, pipeline, queue, tmp_path):
    columns = ", ".join(f"c{n} {kind}" for n, (kind, _) in enumerate(VALUES))
    source.execute(f"""create type mood as enum ('ok'); create table typed (id serial primary key, {columns});
        create table keyed (id int primary key, v text, n int not null, big text); insert into keyed values (1, 'a', 4);
        create table whole (id int primary key, v text); alter table whole replica identity full""")
    insert = f"insert into typed values (default{', %s' * len(VALUES)})", *(text for _, text in VALUES)
    source.execute(*insert)
    pipeline.configure(source={"copy": {"parallelism": 1}}).run_once()

    properties = SETTINGS | {
        "name": "peer",
        "connector.class": "io.debezium.connector.postgresql.PostgresConnector",
        "offset.storage": "org.apache.kafka.connect.storage.MemoryOffsetBackingStore",
        "plugin.name": "pgoutput",
        "topic.prefix": pipeline.name,
        "database.hostname": source.server.host,
        "database.port": source.server.port,
        "database.user": "postgres",
        "database.password": source.server.password,
        "database.dbname": source.name,
    }
    output = tmp_path / "debezium.jsonl"
    output.touch()
    command = [
        TESTBED_HOME / "peer/bin/python",
        Path(__file__).with_name("debezium.py"),
        json.dumps(properties),
        output,
    ]

    def wait_records(count):
        wait_for(lambda: output.read_text().count("\n") >= count or engine.poll() is not None, f"{count} records")
        return [json.loads(line) for line in output.read_text().splitlines()]

    with subprocess.Popen(command, env=clean_environment(), cwd=tmp_path) as engine:
        try:
            wait_records(2)
            source.execute(*insert)
            source.script(CHANGES)
            pipeline.run_once()
            messages = queue.take()
            records = wait_records(len(messages))
        finally:
            engine.kill()

    assert "".join(record["value"]["op"] for record in records) == "rrccudcdcudcdtt"
    for record, message in zip(records, messages, strict=True):
        expected, headers = as_ours(record)
        assert blurred(message.json) == blurred(expected)
        assert message.headers == headers


def blurred(envelope):
    """With only the types of the fields in which each tool tells of itself."""
    in_source = ["version", "lsn", "sequence", *(OWN_TIMES if envelope["op"] == "r" else [])]
    origin = envelope["source"] | {name: type(envelope["source"][name]) for name in in_source}
    return envelope | {name: type(envelope[name]) for name in OWN_TIMES} | {"source": origin}


def as_ours(record):
    """Debezium's envelope and headers, with each documented difference applied."""
    envelope, headers = record["value"], record["headers"]
    origin, op = envelope["source"], envelope["op"]
    if op == "r":
        assert origin["snapshot"] in ("first", "last") and origin["txId"]
        origin.update(snapshot="true", txId=None)
    if record["key"]:
        headers["tailrace.key"] = json.dumps(record["key"], separators=(",", ":"))

    if origin["table"] == "typed":
        for number, (_, _, theirs, ours) in enumerate(DIFFERENT, len(SAME)):
            assert envelope["after"][f"c{number}"] == theirs
            envelope["after"][f"c{number}"] = ours
    elif (origin["table"], op) == ("keyed", "u"):
        assert envelope["after"].pop("big") == "__debezium_unavailable_value"
        headers["tailrace.unavailable"] = ["big"]
    elif (origin["table"], op) == ("keyed", "d"):
        headers["tailrace.unavailable"] = ["v", "n", "big"]
        assert [envelope["before"].pop(name) for name in ("v", "n", "big")] == [None, 0, None]
    return envelope, headers
