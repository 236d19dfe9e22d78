"""The test bed's RabbitMQ, and a queue that a pipeline sends to, read with pika."""

import contextlib
import itertools
import json
import os
import signal
import subprocess
import sys
import uuid
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import pika
from pika.adapters.blocking_connection import BlockingChannel

from .pipeline import Pipeline
from .servers import Server, free_port
from .source import Source
from .waiting import PATIENCE, wait_for

MAX_MESSAGE_BYTES = 1 << 20
Row = dict[str, Any]


class Broker(Server):
    """It also listens with TLS, as `localhost`. Tests take turns at it, so they may restart it."""

    service = "rabbitmq"
    exported = "AMQP_URL"

    def prepare(self) -> None:
        self.home.mkdir()
        self.tls_port = free_port()
        key, self.certificate = self.home / "tls.key", self.home / "tls.crt"
        new = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
        names = ["-subj", "/CN=localhost", "-addext", "subjectAltName=DNS:localhost"]
        files = ["-addext", "basicConstraints=CA:FALSE", "-keyout", str(key), "-out", str(self.certificate)]
        subprocess.run(new + names + files, check=True, capture_output=True)
        settings = {
            "listeners.ssl.1": f"127.0.0.1:{self.tls_port}",
            "ssl_options.certfile": self.certificate,
            "ssl_options.keyfile": key,
            "max_message_size": MAX_MESSAGE_BYTES,
        }
        (self.home / "more.conf").write_text("".join(f"{name} = {value}\n" for name, value in settings.items()))

    @property
    def url(self) -> str:
        return self.env["AMQP_URL"]

    @contextlib.contextmanager
    def channel(self) -> Iterator[BlockingChannel]:
        with pika.BlockingConnection(pika.URLParameters(self.url)) as connection:
            yield connection.channel()

    def freeze(self) -> None:
        """Until `kill`, so that what is sent meanwhile is lost."""
        os.kill(self.pid, signal.SIGSTOP)

    def control(self, *arguments: str) -> None:
        subprocess.run([self.env["RABBITMQ_RUN"], "rabbitmqctl", *arguments], check=True, capture_output=True)

    def evaluate(self, erlang: str) -> None:
        """Each start of rabbitmqctl takes a second or two, and this way one is enough for several steps."""
        self.control("eval", erlang)

    @contextlib.contextmanager
    def memory_alarm(self) -> Iterator[None]:
        self.evaluate("vm_memory_monitor:set_vm_memory_high_watermark({absolute, 1}).")
        try:
            yield
        finally:
            self.evaluate("vm_memory_monitor:set_vm_memory_high_watermark(0.6).")


@dataclass(frozen=True)
class Message:
    routing_key: str
    properties: pika.BasicProperties
    body: bytes

    @property
    def id(self) -> str:
        return str(self.properties.message_id)

    @property
    def headers(self) -> dict[str, Any]:
        return dict(self.properties.headers or {})

    @property
    def json(self) -> Row:
        return dict(json.loads(self.body))

    @property
    def change(self) -> tuple[str, Row | None, Row | None]:
        envelope = self.json
        return envelope["op"], envelope["before"], envelope["after"]


class Queue:
    """A queue and an exchange of the same name. As a context manager, it deletes them at the end."""

    def __init__(self, broker: Broker, name: str | None = None) -> None:
        self.broker = broker
        self.name = name or f"q{uuid.uuid4().hex[:12]}"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self.broker.channel() as channel:
            channel.queue_delete(self.name)
            channel.exchange_delete(self.name)

    def feed_from(self, pipeline: Pipeline) -> Self:
        pipeline.secrets["broker"] = {"uri": self.broker.url}
        topology = {"exchange": {"name": self.name}, "queues": [{"name": self.name}]}
        pipeline.spec["destination"] = {"rabbitmq": {"uriSecretRef": {"name": "broker", "key": "uri"}} | topology}
        return self

    def declare(self, *bindings: str, **arguments: Any) -> None:
        """As an administrator would. An `_` in an argument's name stands for `-`."""
        with self.broker.channel() as channel:
            channel.exchange_declare(self.name, "topic", durable=True)
            spelled = {name.replace("_", "-"): value for name, value in arguments.items()}
            channel.queue_declare(self.name, durable=True, arguments=spelled)
            for key in bindings:
                channel.queue_bind(self.name, self.name, key)

    def count(self) -> int:
        with self.broker.channel() as channel:
            return channel.queue_declare(self.name, passive=True).method.message_count or 0

    def crash_consumers(self, times: int) -> None:
        """Each is given the first message, and goes away without acknowledging it."""
        held = wait_for(self.count, "a message")
        for _ in range(times):
            wait_for(lambda: self.count() == held, "the message to be back")
            with self.broker.channel() as channel:
                channel.basic_get(self.name)

    def take(self, at_most: int = sys.maxsize) -> list[Message]:
        """What it holds now."""
        messages: list[Message] = []
        count = min(self.count(), at_most)
        with self.broker.channel() as channel:
            deliveries: Iterator[Any] = channel.consume(self.name, inactivity_timeout=PATIENCE)
            for delivery, properties, body in itertools.islice(deliveries, count):
                assert delivery, f"got {len(messages)} of {count} messages"
                messages.append(Message(delivery.routing_key, properties, body))
                if len(messages) % 500 == 0 or len(messages) == count:
                    channel.basic_ack(delivery.delivery_tag, multiple=True)
            channel.queue_declare(self.name, passive=True)
        return messages


def first_deliveries(messages: list[Message]) -> list[Message]:
    """Without repeated ids, each of which must repeat its message exactly."""
    firsts: dict[str, Message] = {}
    for message in messages:
        first = firsts.setdefault(message.id, message)
        assert (first.routing_key, first.body, first.headers) == (message.routing_key, message.body, message.headers)
    return list(firsts.values())


def assert_rebuilds(source: Source, messages: list[Message]) -> None:
    """A consumer that drops repeated ids gets each change in order, and ends with the source's rows.

    It expects no keyless table to be updated, and no value whose JSON differs from PostgreSQL's own.
    """
    tables: dict[str, dict[str, Row]] = defaultdict(dict)
    copied = {message.json["source"]["table"] for message in messages if message.json["source"]["snapshot"] != "false"}
    # A table that is copied keeps its own order, and the others keep theirs together.
    last: dict[str | None, tuple[int, int]] = defaultdict(lambda: (0, 0))
    for message in first_deliveries(messages):
        envelope, key = message.json, message.headers.get("tailrace.key", message.id)
        rows = tables["{schema}.{table}".format(**envelope["source"])]
        commit, ordinal = json.loads(envelope["source"]["sequence"])
        position = (int(commit), int(ordinal or -1))
        stream = envelope["source"]["table"] if envelope["source"]["table"] in copied else None
        assert position >= last[stream], f"{message.id} came after {last[stream]}"
        last[stream] = position
        if envelope["op"] == "t":
            rows.clear()
        elif envelope["op"] == "d":
            rows.pop(key, None)
        else:
            rows[key] = rows.get(key, {}) | envelope["after"]

    def tally(rows: Any) -> Counter[str]:
        return Counter(json.dumps(row, sort_keys=True) for row in rows)

    for table in source.tables():
        expected = tally(row for (row,) in source.query(f"select to_json(t) from {table} t"))
        found = tally(tables[".".join(table)].values())
        assert found == expected, f"{table} lacks {list(expected - found)[:3]}, and has {list(found - expected)[:3]}"
