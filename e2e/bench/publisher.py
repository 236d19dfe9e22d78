"""A confirming AMQP publisher that does no work of its own: it writes frames that were encoded beforehand."""

import socket
from collections.abc import Iterable
from typing import Any

import pika
from pika import frame, spec

from harness.rabbitmq import Message

# The worker's own.
WINDOW = 2048
CHANNEL = 1


def encode(exchange: str, message: Message) -> bytes:
    """For a body that fits one frame."""
    publish = spec.Basic.Publish(exchange=exchange, routing_key=message.routing_key, mandatory=True)
    header = frame.Header(CHANNEL, len(message.body), message.properties)
    return b"".join(
        part.marshal() for part in (frame.Method(CHANNEL, publish), header, frame.Body(CHANNEL, message.body))
    )


class BarePublisher:
    def __init__(self, url: str) -> None:
        address = pika.URLParameters(url)
        self.socket = socket.create_connection((address.host, address.port))
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.reader = self.socket.makefile("rb")
        self.socket.sendall(frame.ProtocolHeader().marshal())
        self._receive()
        assert isinstance(address.credentials, pika.PlainCredentials)
        login = f"\0{address.credentials.username}\0{address.credentials.password}"
        tune = self._call(0, spec.Connection.StartOk({}, "PLAIN", login))
        self.socket.sendall(frame.Method(0, spec.Connection.TuneOk(tune.channel_max, tune.frame_max, 0)).marshal())
        self._call(0, spec.Connection.Open(address.virtual_host))
        self._call(CHANNEL, spec.Channel.Open())
        self._call(CHANNEL, spec.Confirm.Select())

    def publish(self, batches: Iterable[list[bytes]]) -> None:
        """Closes the connection once all are confirmed. With one queue, confirms come in order."""
        sent = confirmed = 0
        for batch in batches:
            self.socket.sendall(b"".join(batch))
            sent += len(batch)
            while sent - confirmed >= WINDOW:
                confirmed = self._confirm()
        while confirmed < sent:
            confirmed = self._confirm()
        self._call(0, spec.Connection.Close(200, "OK", 0, 0))
        self.reader.close()
        self.socket.close()

    def _confirm(self) -> int:
        answer = self._receive()
        if not isinstance(answer, spec.Basic.Ack):
            raise RuntimeError(f"the broker answered {answer}")
        return int(answer.delivery_tag)

    def _call(self, channel: int, method: Any) -> Any:
        self.socket.sendall(frame.Method(channel, method).marshal())
        return self._receive()

    def _receive(self) -> Any:
        head = self.reader.read(spec.FRAME_HEADER_SIZE)
        rest = self.reader.read(int.from_bytes(head[3:]) + spec.FRAME_END_SIZE)
        _, received = frame.decode_frame(head + rest)
        assert isinstance(received, frame.Method), received
        return received.method
