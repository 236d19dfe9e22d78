"""A queue that the worker declares drops nothing, and a message that the broker refuses is not overtaken."""

import pytest

from harness import wait_for
from harness.rabbitmq import Queue, first_deliveries


@pytest.fixture
def table(source):
    source.execute("create table t (id int primary key, v text)")


def ids(messages):
    return [message.json["after"]["id"] for message in first_deliveries(messages)]


def test_a_message_outlasts_consumers_that_crash_on_it_and_keeps_its_place(source, table, pipeline, queue, broker):
    source.execute("insert into t values (1), (2)")
    pipeline.run_once()
    queue.crash_consumers(25)
    with broker.channel() as channel:
        channel.basic_reject(channel.basic_get(queue.name)[0].delivery_tag, requeue=True)
    wait_for(lambda: queue.count() == 2, "both messages")
    assert ids(queue.take()) == [1, 2]


def test_a_dead_letter_outlasts_them_too(source, table, pipeline, queue, broker):
    source.execute("insert into t values (1)")
    pipeline.configure(destination={"rabbitmq": {"queues": [{"name": queue.name, "deadLetter": True}]}}).run_once()
    queue.crash_consumers(21)
    with Queue(broker, f"{queue.name}.dead") as dead:
        dead.crash_consumers(25)
        assert ids(wait_for(dead.take, "the dead letter")) == [1]


def test_a_declared_queue_that_a_policy_limits_refuses_rather_than_drops(source, table, pipeline, queue, broker):
    worker = pipeline.start_synced()
    broker.control("set_policy", queue.name, f"^{queue.name}$", '{"max-length": 5}')
    for n in range(1, 21):
        source.execute("insert into t values (%s)", n)
    messages = []
    worker.wait(lambda: queue.count() >= 5, "a full queue")
    worker.wait(lambda: messages.extend(queue.take()) or 20 in ids(messages), "the last row")
    assert ids(messages) == list(range(1, 21))


def test_a_plain_queue_is_used_with_a_warning(source, table, pipeline, queue):
    queue.declare(x_queue_type="quorum")
    source.execute("insert into t values (1)")
    pipeline.call("check")
    assert "rabbitmqctl set_policy" in pipeline.run_once().stderr
    assert ids(queue.take()) == [1]


@pytest.mark.parametrize(("declared", "rows"), [(True, 2000), (False, 10)])
def test_nothing_overtakes_a_message_that_no_queue_takes(declared, rows, source, table, pipeline, queue, broker):
    if not declared:
        queue.declare("bound")
    queues = [{"name": queue.name, "bindings": ["bound"]}] if declared else []
    pipeline.configure(tables=[{"name": "t", "operations": ["Insert"]}])
    pipeline.configure(destination={"rabbitmq": {"routingKey": "{row.v}", "queues": queues}}).run_once()
    value = f"case g when {rows // 2} then 'unbound' else 'bound' end"
    source.execute(f"insert into t select g, {value} from generate_series(1, {rows}) g")
    pipeline.run_to_stall("MessageUnroutable")
    assert ids(queue.take()) == list(range(1, rows // 2))
    with broker.channel() as channel:
        channel.queue_bind(queue.name, queue.name, "unbound")
    pipeline.run_once()
    assert ids(queue.take()) == list(range(1, rows + 1))


def test_a_small_message_does_not_overtake_one_that_is_too_large_for_the_queue(source, table, pipeline, queue):
    queue.declare("#", x_max_length_bytes=5000, x_overflow="reject-publish")
    worker = pipeline.configure(destination={"rabbitmq": {"queues": []}}).start_synced()
    source.execute("insert into t values (1, repeat('x', 3000)), (2, repeat('x', 3000)), (3, 'small')")
    worker.wait_fault("BrokerBlocked")
    messages = queue.take()
    worker.wait_synced()
    assert ids(messages + queue.take()) == [1, 2, 3]


@pytest.mark.parametrize("running", [True, False])
def test_a_renamed_outbox_holds_its_events_until_its_entry_is_edited(running, source, pipeline, queue):
    def emit(table, text):
        source.execute(f"insert into {table} values (1, '{text}'); delete from {table}")

    def follow(name):
        return pipeline.configure(tables=[{"name": name, "outbox": {"payload": "body"}}])

    source.execute("create table t (id int primary key, body text)")
    worker = follow("t").start_synced()
    if not running:
        worker.stop()
    emit("t", "before")
    source.execute("alter table t rename to u")
    emit("u", "after")
    said = worker.wait_stall("SchemaChanged") if running else pipeline.run_to_stall("SchemaChanged")
    assert "set spec.tables[0].name to public.u" in said
    emit("u", "while stalled")
    follow("public.u").run_once()
    bodies = {message.id: message.body for message in queue.take()}
    assert list(bodies.values()) == [b"before", b"after", b"while stalled"]
