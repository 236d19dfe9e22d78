"""Whatever happens to the worker, its disk or the broker, no change is dropped in silence."""

import sqlite3
import subprocess

import pika
import pytest

from harness import parse_lsn, wait_for
from harness.findings import check, only_error
from harness.rabbitmq import MAX_MESSAGE_BYTES, assert_rebuilds, first_deliveries


@pytest.fixture
def table(source):
    source.execute("create table t (id int primary key, v text); insert into t values (1, 'a'), (2, 'b')")


def configure(pipeline, **fields):
    return pipeline.configure(destination={"rabbitmq": fields})


def acknowledged(source):
    return parse_lsn(source.slot("confirmed_flush_lsn::text"))


def test_pgbench_is_rebuilt_through_kills_a_broker_restart_and_a_memory_alarm(source, pipeline, queue, broker):
    source.run("pgbench", "-i", "-I", "dtp", "-q")
    source.execute("""insert into pgbench_branches values (1, 0);
        insert into pgbench_tellers select g, 1, 0 from generate_series(1, 10) g;
        insert into pgbench_accounts select g, 1, 0, '' from generate_series(1, 1500) g;
        alter table pgbench_history drop mtime, add mtime text, replica identity full""")
    script = subprocess.getoutput(f"{source.server.program('pgbench')} --show-script=tpcb-like")
    (pipeline.folder / "small.sql").write_text(script.replace("100000 * :scale", "1500"))
    command = [source.server.program("pgbench"), "-n", "--rate=20", "--time=3600", "-f", pipeline.folder / "small.sql"]

    def flowing(worker):
        before = worker.wait(worker.status, "its status")["changes"]
        worker.wait(lambda: worker.status()["changes"] > before + 20 and not worker.status()["fault"], "changes")
        return worker

    def assert_held_up():
        source.execute("update pgbench_branches set filler = 'held up'")
        held = source.mark()
        sent = "select sent_lsn - %s::pg_lsn > 20000 from pg_stat_replication where pid = %s"
        wait_for(lambda: source.value(sent, held, source.slot("active_pid")), "a backlog")
        assert acknowledged(source) < parse_lsn(held)

    with subprocess.Popen(command, env=source.server.client_environment(source.name)) as pgbench:
        try:
            pipeline.start(failpoints="copy-chunk-written=1*off->panic").wait_crash()
            for _ in range(2):
                flowing(pipeline.start()).kill()
            worker = flowing(pipeline.start())
            # A broker that was killed within seconds of making a quorum queue has come back with no leader for it.
            worker.wait(lambda: worker.status()["changes"] > 800, "the queue to age")
            broker.freeze()
            assert_held_up()
            broker.kill()
            worker.wait_fault("DestinationUnreachable")
            broker.start()
            flowing(worker)
            walsender = source.slot("active_pid")
            with broker.memory_alarm():
                worker.wait_fault("BrokerBlocked")
                assert_held_up()
            flowing(worker)
            assert source.slot("active_pid") == walsender and pgbench.poll() is None
        finally:
            pgbench.terminate()
    wait_for(
        lambda: (
            not source.query(
                "select from pg_stat_activity where datname = %s and application_name = 'pgbench'", source.name
            )
        ),
        "quiet",
    )
    worker.wait_synced()
    assert_rebuilds(source, queue.take())


def test_a_replay_repeats_the_same_messages(source, table, pipeline, queue):
    configure(pipeline, routingKey="{row.v}").configure(tables=[{"name": "t", "remember": ["v"]}]).run_once()
    queue.take()
    source.execute("delete from t where id = 1; insert into t values (1, 'c'); update t set v = 'd'; delete from t")
    worker = pipeline.start(failpoints="before-commit=pause")
    worker.wait(lambda: queue.count() == 6, "the messages")
    worker.kill()
    pipeline.start(failpoints="after-commit=panic").wait_crash()
    pipeline.run_once()
    messages = queue.take()
    assert len(messages) == 12 and [message.routing_key for message in first_deliveries(messages)] == list("acdddd")


@pytest.mark.parametrize("managed", [True, False])
def test_lost_state_is_reported_and_mended_by_a_copy(source, table, pipeline, queue, managed):
    if not managed:
        source.execute("create publication theirs for table t")
        pipeline.configure(source={"publication": {"name": "theirs", "manage": False}})
    configure(pipeline, routingKey="{row.v}").configure(tables=[{"name": "t", "remember": ["v"]}])
    worker = pipeline.start_synced()
    source.execute("insert into t values (3, 'c')")
    worker.wait_synced()
    assert "StateLost" not in str(worker.status())
    worker.stop()
    queue.take()
    pipeline.lose_disk()
    source.execute("delete from t where id < 3")
    worker = pipeline.start_synced()
    assert "StateLost" in [warning["reason"] for warning in worker.status()["warnings"]]
    source.execute("delete from t")
    worker.wait_synced()
    assert [(message.json["op"], message.routing_key) for message in queue.take()] == [
        ("d", "_unknown"), ("d", "_unknown"), ("t", "_all"), ("r", "c"), ("d", "c"),
    ]  # fmt: skip


@pytest.mark.parametrize("gap", ["slot", "publication"])
def test_what_was_remembered_before_a_gap_is_not_trusted(source, table, pipeline, queue, gap):
    configure(pipeline, routingKey="{row.v}").configure(tables=[{"name": "t", "remember": ["v"]}])
    pipeline.configure(source={"start": {"mode": "Latest"}, "publication": {"name": "p"}}).run_once()
    source.execute("insert into t values (3, 'old')")
    pipeline.run_once()
    if gap == "slot":
        [slot] = source.slots()
        source.wait_slot_released()
        source.execute("update t set v = 'missed' where id = 3")
        source.execute("select pg_replication_slot_advance(%s, pg_current_wal_flush_lsn())", slot)
        pipeline.run_to_stall("SlotLost")
        pipeline.configure(source={"slot": {"onLost": "Resync"}})
    else:
        source.script("""alter publication p drop table t; update t set v = 'missed' where id = 3;
            alter publication p add table t""")
    source.execute("delete from t where id > 1")
    pipeline.run_once()
    assert [message.routing_key for message in queue.take()] == ["old", "_unknown", "_unknown", "_all", "a"]


def test_a_copy_that_stalls_on_a_value_does_not_send_its_rows_over_and_over(source, table, pipeline, queue):
    source.execute("create table u (id int primary key, n numeric(3, 1)); insert into u values (1, 'NaN')")
    worker = pipeline.configure(source={"copy": {"parallelism": 1}}).start("--wait-on-stall")
    worker.wait(lambda: worker.log.count("UnrepresentableValue") >= 2, "a second attempt")
    assert queue.count() <= 2
    source.execute("delete from u")
    worker.wait_synced()
    assert_rebuilds(source, queue.take())


def test_nothing_overtakes_a_truncate(source, table, pipeline, queue):
    queue.declare("r", "c")
    configure(pipeline, routingKey="{op}", queues=[]).run_once()
    source.execute("truncate t; insert into t values (3, 'c')")
    pipeline.run_to_stall("MessageUnroutable")
    queue.declare("t")
    pipeline.run_once()
    assert "".join(message.json["op"] for message in queue.take()) == "rrtc"


def test_state_that_cannot_be_trusted_stalls(source, table, pipeline, queue):
    pipeline.call("resync", "--state-dir", str(pipeline.state_dir), expect=2)
    pipeline.run_once()
    [file] = pipeline.state_dir.rglob("tables.sqlite")
    with sqlite3.connect(file) as state:
        state.execute("pragma user_version = 2")
    state.close()
    assert "format version 2" in pipeline.run_to_stall("DestinationUnwritable")
    file.write_bytes(b"not a database" * 100)
    assert "remove its folder" in pipeline.run_to_stall("StateLost")
    file.unlink()
    pipeline.run_once()
    pipeline.call("resync", "--state-dir", str(pipeline.state_dir), "t")
    pipeline.run_once()
    assert "".join(message.json["op"] for message in queue.take()) == "rrtrrtrr"


def test_an_unroutable_message_holds_the_slot_until_it_has_a_queue(source, table, pipeline, queue):
    queue.declare("r", "c")
    configure(pipeline, routingKey="{op}", queues=[]).run_once()
    source.execute("insert into t values (3, 'c'); delete from t where id = 1; insert into t values (4, 'd')")
    committed = parse_lsn(source.value("select pg_current_wal_insert_lsn()::text"))
    said = pipeline.run_to_stall("MessageUnroutable")
    assert 'of public.t with the key {"id":1}' in said and "routing key d" in said
    worker = pipeline.start("--wait-on-stall")
    worker.wait_fault("MessageUnroutable")
    assert acknowledged(source) < committed
    queue.declare("d")
    worker.wait_synced()
    assert not worker.status()["fault"]
    assert sorted(message.json["op"] for message in first_deliveries(queue.take())) == list("ccdrr")


def test_an_oversize_message_is_named_and_its_neighbours_are_kept(source, table, pipeline, queue):
    pipeline.run_once()
    source.execute(f"insert into t values (3, 'c'), (4, repeat('x', {MAX_MESSAGE_BYTES})), (5, 'e')")
    assert 'of public.t with the key {"id":4}' in pipeline.run_to_stall("MessageTooLarge")
    assert [message.json["after"]["id"] for message in first_deliveries(queue.take())] == [1, 2, 3]
    pipeline.configure(tables=[{"name": "t", "excludeColumns": ["v"]}]).run_once()
    assert [message.json["after"] for message in queue.take() if message.json["op"] == "c"] == [
        {"id": n} for n in (3, 4, 5)
    ]


def test_a_full_queue_is_back_pressure(source, table, pipeline, queue):
    queue.declare("#", x_max_length=10, x_overflow="reject-publish")
    worker = configure(pipeline, queues=[]).start_synced()
    walsender, ids = source.slot("active_pid"), set()
    source.execute("insert into t select g, 'v' from generate_series(3, 25) g")
    assert "turned down" in worker.wait_fault("BrokerBlocked")["message"]

    def drained():
        ids.update(message.json["after"]["id"] for message in queue.take())
        return len(ids) == 25

    worker.wait(drained, "every row")
    worker.wait_synced()
    assert source.slot("active_pid") == walsender and not worker.status()["fault"]


def test_a_long_wait_costs_neither_memory_nor_the_replication_connection(source, table, pipeline, queue):
    source.execute(f"alter database {source.name} set wal_sender_timeout = '4s'")
    queue.declare("#", x_max_length=2, x_overflow="reject-publish")
    worker = configure(pipeline, queues=[]).start_synced()
    walsender = source.slot("active_pid")
    source.execute("insert into t values (3, repeat('x', 500000))")
    source.execute("insert into t select g, v from generate_series(4, 1000) g, t where id = 3")
    worker.wait_fault("BrokerBlocked")
    since = source.value("select now()")
    stuck = (
        "select wait_event = 'WalSenderWriteData' and now() > %s + interval '5s' from pg_stat_activity where pid = %s"
    )
    worker.wait(lambda: source.value(stuck, since, walsender), "the same walsender to outlast its timeout")
    assert worker.peak_memory() < 300 << 20


def test_a_broker_that_holds_up_the_worker_does_not_hold_up_postgres(own_postgres, source, table, pipeline, queue):
    queue.declare("#", x_max_length=2, x_overflow="reject-publish")
    worker = configure(pipeline, queues=[]).start_synced()
    source.execute("delete from t where id = 1")
    worker.wait_fault("BrokerBlocked")
    own_postgres.restart()
    source.disconnect()
    messages = queue.take()
    worker.wait_synced()
    assert_rebuilds(source, messages + queue.take())


def test_a_conflicting_declaration_is_found_before_anything_is_made(source, table, pipeline, queue, broker):
    with broker.channel() as channel:
        channel.exchange_declare(queue.name, "fanout", durable=True)
    assert "inequivalent arg 'type'" in only_error(pipeline, "TopologyConflict").message
    pipeline.run_to_stall("TopologyConflict")
    assert source.slots() == []
    with pytest.raises(pika.exceptions.ChannelClosedByBroker, match="NOT_FOUND"):
        queue.count()
    configure(pipeline, exchange={"type": "fanout"}).run_once()
    assert queue.count() == 2


def test_a_user_who_may_only_write_sends_over_tls(source, table, pipeline, queue, broker):
    user = f'<<"{queue.name}">>'
    broker.evaluate(f"""rabbit_auth_backend_internal:add_user({user}, <<"p@ss/word">>, <<>>),
        rabbit_auth_backend_internal:set_permissions({user}, <<"/">>, <<"^$">>, {user}, <<"^$">>, <<>>).""")
    queue.declare("#")
    pipeline.secrets["broker"] = {"password": "not-the-password", "ca": broker.certificate.read_text()}
    uri = f"amqps://{queue.name}@localhost:{broker.tls_port}"
    configure(pipeline, uriSecretRef=None, uri=uri, passwordSecretRef={"name": "broker", "key": "password"}, queues=[])
    assert "certificate" in only_error(pipeline, "DestinationUnreachable").message
    configure(pipeline, caSecretRef={"name": "broker", "key": "ca"})
    assert "not-the-password" not in str(only_error(pipeline, "AuthenticationFailed"))
    pipeline.secrets["broker"]["password"] = "p@ss/word"
    assert "declare: false" in only_error(pipeline, "DestinationUnwritable").fix
    assert check(configure(pipeline, declare=False)) == []
    pipeline.run_once()
    assert queue.count() == 2
