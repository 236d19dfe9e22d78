"""Keeps a pipeline's rows in SQLite, applying each message once. Usage: consumer.py AMQP_URL QUEUE FILE"""

import json
import sqlite3
import sys

import pika

url, queue, file = sys.argv[1:]
db = sqlite3.connect(file)
db.executescript("""
    create table if not exists seen (pipeline, id, primary key (pipeline, id));
    create table if not exists rows (source, key, row, primary key (source, key))""")


def apply(change: dict, headers: dict) -> None:
    source, key = "{schema}.{table}".format(**change["source"]), headers.get("tailrace.key")
    if change["op"] == "t":
        db.execute("delete from rows where source = ?", [source])
    elif "__debezium.newkey" in headers:
        # The row moves, so that it keeps the large values which the next message may leave out.
        db.execute("update rows set key = ? where (source, key) = (?, ?)", [headers["__debezium.newkey"], source, key])
    elif change["op"] == "d":
        db.execute("delete from rows where (source, key) = (?, ?)", [source, key])
    else:
        known = db.execute("select row from rows where (source, key) = (?, ?)", [source, key]).fetchone()
        row = (json.loads(known[0]) if known else {}) | change["after"]
        db.execute("insert or replace into rows values (?, ?, ?)", [source, key, json.dumps(row)])


channel = pika.BlockingConnection(pika.URLParameters(url)).channel()
channel.basic_qos(prefetch_count=200)
for delivery, properties, body in channel.consume(queue):
    with db:  # The id and the change commit together, and only then is the message acknowledged.
        if db.execute("insert or ignore into seen values (?, ?)", [properties.app_id, properties.message_id]).rowcount:
            apply(json.loads(body), properties.headers)
    channel.basic_ack(delivery.delivery_tag)
