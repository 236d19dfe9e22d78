"""The last release's queues and state directory serve today's build."""

import re
import subprocess

from harness import wait_for
from harness.rabbitmq import Queue, assert_rebuilds, first_deliveries


def test_a_stream_goes_on_with_what_was_remembered(source, pipeline, queue, broker, released):
    source.execute("""create table t (id uuid primary key, owner text, secret text);
        insert into t select md5(g::text)::uuid, 'o' || g, 'hidden' from generate_series(1, 3) g;
        create table outbox (id serial primary key, body text)""")
    entries = [
        {"name": "t", "remember": ["owner"], "excludeColumns": ["secret"], "routingKey": "{op}.{row.owner}"},
        {"name": "outbox", "outbox": {"payload": "body"}, "routingKey": "event.{row.body}"},
    ]
    with Queue(broker) as lettered, Queue(broker, f"{lettered.name}.dead"):
        queues = [{"name": queue.name}, {"name": lettered.name, "deadLetter": True}]
        pipeline.configure(tables=entries, destination={"rabbitmq": {"queues": queues}})
        with released():
            pipeline.run_once()
            source.execute("delete from t where owner = 'o1'; insert into outbox values (1, 'a'); delete from outbox")
            worker = pipeline.start(failpoints="before-commit=pause")
            worker.wait(lambda: queue.count() == 5, "the messages")
            worker.kill()
        source.execute("delete from t where owner = 'o2'; insert into outbox values (2, 'b'); delete from outbox")

        pipeline.call("check", "--state-dir", str(pipeline.state_dir))
        assert "StateLost" not in pipeline.run_once().stderr
        for taken in (queue.take(), lettered.take()):
            keys = [message.routing_key for message in first_deliveries(taken)]
            assert keys == ["r.o1", "r.o2", "r.o3", "d.o1", "event.a", "d.o2", "event.b"]
            assert not any(b"hidden" in message.body for message in taken)


def test_only_a_copy_that_was_cut_short_is_sent_again(source, pipeline, queue, released):
    """Messages have no bookmark, so that copy starts anew, as it does within a release."""
    source.execute("""create table done (id int primary key); insert into done values (1);
        create table cut (id int primary key); insert into cut select generate_series(1, 500)""")
    with released():
        pipeline.configure(tables=[{"name": "done"}]).run_once()
        pipeline.configure(tables=[{"name": "done"}, {"name": "cut"}])
        pipeline.start(failpoints="copy-chunk-written=panic").wait_crash()
    source.execute("delete from cut where id <= 5; insert into done values (2)")
    pipeline.run_once()
    messages = queue.take()
    assert [m.json["op"] for m in first_deliveries(messages) if m.routing_key.endswith(".done")] == ["r", "c"]
    assert_rebuilds(source, messages)


def test_the_printed_policy_keeps_an_old_queue_from_dropping(source, pipeline, queue, broker, released):
    source.execute("create table t (id int primary key); insert into t values (1)")
    with released():
        pipeline.run_once()
    source.execute("insert into t values (2)")
    [command] = re.findall(r"rabbitmqctl set_policy .*", pipeline.run_once().stderr)
    subprocess.run([broker.env["RABBITMQ_RUN"], "bash", "-c", command], check=True, capture_output=True)
    queue.crash_consumers(25)
    wait_for(lambda: queue.count() == 2, "both messages")
    assert [message.json["after"]["id"] for message in queue.take()] == [1, 2]
