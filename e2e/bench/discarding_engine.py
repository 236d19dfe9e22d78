"""Debezium's embedded engine, under the `peer` group's Python. Usage: discarding_engine.py PROPERTIES_JSON COUNT

It counts events by the batch, serialises none, and ends after COUNT.
"""

import json
import os
import sys
from typing import Any

from jpype import JClass, JProxy
from pydbzengine.engine.jvm import ensure_jvm_started

SETTINGS = {
    "name": "bench",
    "topic.prefix": "bench",
    "connector.class": "io.debezium.connector.postgresql.PostgresConnector",
    "offset.storage": "org.apache.kafka.connect.storage.MemoryOffsetBackingStore",
    "plugin.name": "pgoutput",
    "publication.autocreate.mode": "disabled",
    "snapshot.mode": "no_data",
    "tombstones.on.delete": "false",
}
left = int(sys.argv[2])


def discard(events: Any, committer: Any) -> None:
    global left
    left -= events.size()
    committer.markBatchFinished()
    if left <= 0:
        os._exit(0)


ensure_jvm_started()
properties = JClass("java.util.Properties")()
for key, value in (SETTINGS | json.loads(sys.argv[1])).items():
    properties.setProperty(key, value)
handlers = {"handleBatch": discard, "supportsTombstoneEvents": lambda: True}
consumer = JProxy("io.debezium.engine.DebeziumEngine$ChangeConsumer", handlers)
builder = JClass("io.debezium.engine.DebeziumEngine").create(JClass("io.debezium.embedded.Connect"))
builder.using(properties).notifying(consumer).build().run()
sys.exit(f"the engine stopped with {left} events to go")
