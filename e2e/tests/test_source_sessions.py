"""Sessions give the same values and the same faults behind a proxy, in any language and in any encoding."""

import codecs
import re

import pytest

from harness import assert_mirrors, parse_lsn
from harness.findings import mend, only_error
from harness.proxies import PostgresProxy

TABLE = "create table t (id int primary key); insert into t values (1)"
NEON_FORWARDS = ("user", "database", "options", "application_name", "replication")


@pytest.fixture
def proxy(source, pipeline):
    with PostgresProxy(source.server.host, source.server.port) as made:
        pipeline.configure(source={"uri": source.uri(port=made.port)})
        yield made


def in_another_language(message):
    """As in the server's translations, the names of settings and files stay, and so does what is quoted."""

    def translate(found):
        word = found[0]
        return (
            f"»{word[1:-1]}«"
            if word[0] == '"'
            else word
            if re.search(r"_|\.\w", word)
            else codecs.encode(word, "rot13")
        )

    return re.sub(r'"[^"]*"|[\w.]+', translate, message)


@pytest.mark.parametrize("source", ["LATIN1"], indirect=True)
def test_values_are_exact_behind_a_proxy_that_forwards_few_parameters(source, lake, pipeline, proxy):
    proxy.startup = lambda parameters: {name: value for name, value in parameters.items() if name in NEON_FORWARDS}
    for setting in (
        "extra_float_digits = 0",
        "timezone = 'Asia/Kolkata'",
        "datestyle = German",
        "bytea_output = escape",
    ):
        source.execute(f"alter database {source.name} set {setting}")
    source.execute("create table t (id serial primary key, x float8, at timestamptz, b bytea, i interval, s text)")
    for _copied_then_streamed in range(2):
        source.execute(r"insert into t values (default, 0.1::float8 + 0.2, now(), '\x00ff', '1 day', 'größe')")
        pipeline.run_once()
        assert_mirrors(source, lake)


def test_a_replication_connection_that_loses_its_settings_is_refused(source, pipeline, proxy):
    source.execute(TABLE)
    proxy.startup = lambda sent: sent | {"options": ""} if "replication" in sent else sent
    assert "drops the settings" in pipeline.run_to_stall("PoolerInTheWay")


@pytest.mark.parametrize("own_postgres", ["18"], indirect=True)
def test_settings_that_a_login_trigger_changes_are_set_back(own_postgres, source, lake, pipeline):
    source.execute("create table t (id serial primary key, x float8, i interval)")
    role = source.create_role("superuser")
    source.execute(f"""create function meddle() returns event_trigger language plpgsql as $$ begin
            if session_user = '{role}' then set extra_float_digits = 0; set intervalstyle = iso_8601; end if; end $$;
        create event trigger meddle on login execute function meddle()""")
    for _copied_then_streamed in range(2):
        source.execute("insert into t values (default, 0.1::float8 + 0.2, '1 day')")
        pipeline.configure(source={"uri": source.uri(role)}).run_once()
        assert_mirrors(source, lake)


@pytest.mark.parametrize("own_postgres", ["17", "18"], indirect=True)
def test_nothing_is_acknowledged_past_a_change_made_without_the_publication(own_postgres, source, pipeline, proxy):
    proxy.wording = in_another_language
    source.execute(TABLE)
    source.execute("select pg_create_logical_replication_slot('s', 'pgoutput')")
    source.execute("insert into t values (2)")
    missed = parse_lsn(source.value("select pg_current_wal_lsn()::text"))
    source.execute("create publication late for table t with (publish_via_partition_root)")
    taken_over = {"slot": {"name": "s"}, "publication": {"name": "late", "manage": False}, "start": {"mode": "Slot"}}
    assert "late" in pipeline.configure(source=taken_over).run_to_stall("SlotLost")
    assert parse_lsn(source.slot("confirmed_flush_lsn::text")) < missed


def test_refused_logins_get_their_fix_in_another_language(own_postgres, source, pipeline, proxy):
    proxy.wording = in_another_language
    source.execute(TABLE)
    role = source.create_role("superuser")
    pipeline.configure(source={"uri": source.uri(role, proxy.port)})
    source.execute(f"alter role {role} nologin")
    mend(pipeline, "AuthenticationFailed")
    source.execute(f"alter role {role} nosuperuser; revoke connect on database {source.name} from public")
    assert only_error(pipeline, "MissingPrivilege").fix.startswith("GRANT CONNECT")
    (own_postgres.home / "data/pg_hba.conf").write_text("host all postgres all scram-sha-256\n")
    own_postgres.restart()
    assert f"{role} 127.0.0.1/32 " in only_error(pipeline, "AuthenticationFailed").fix


def test_a_copy_alone_needs_no_wal_function(own_postgres, source, lake, pipeline):
    role = source.create_role("")
    source.execute(f"{TABLE}; grant select on t to {role}")
    for (function,) in source.query("select oid::regprocedure::text from pg_proc where proname ~ '^pg_current_wal'"):
        source.execute(f"revoke execute on function {function} from public")
    pipeline.configure(source={"uri": source.uri(role), "start": {"mode": "SnapshotOnly"}}).call("check")
    for row in (2, 3):
        source.execute(f"insert into t values ({row})")
        pipeline.run_once()
        pipeline.call("verify")
        assert_mirrors(source, lake)
    assert "permission denied" not in (own_postgres.home / "server.log").read_text()


@pytest.mark.parametrize(
    ("source", "word", "code"), [("WIN1252", "größe€", "c381"), ("EUC_JP", "水車ｱ丂", "f5a1")], indirect=["source"]
)
def test_a_character_that_has_no_utf8_is_reported_with_its_row(word, code, source, lake, pipeline):
    bad = rf"convert_from('\x{code}', getdatabaseencoding())"
    source.execute(
        f"""create table "{word}" (id int primary key, "{word}" text); insert into "{word}" values (1, '{word}')"""
    )
    pipeline.run_once()
    source.execute(f"""insert into "{word}" values (2, '{word}'), (4711, {bad})""")
    said = pipeline.run_to_stall("UnrepresentableValue")
    assert f'public."{word}"' in said and "4711" in said and "mend the row and resync" in said

    pipeline.call("resync", f'"{word}"')
    assert "4711" in pipeline.run_to_stall("UnrepresentableValue")
    source.execute(f"""update "{word}" set "{word}" = 'mended' where id = 4711""")
    pipeline.run_once()
    assert_mirrors(source, lake)

    source.execute(f"""insert into "{word}" values (3, '{word}'), (4712, {bad})""")
    pipeline.configure(onUnrepresentable="SetNull").run_once()
    assert {row["id"]: row[word] for row in lake.rows(word)} == {1: word, 2: word, 3: word, 4711: "mended", 4712: None}
