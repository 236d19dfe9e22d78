"""Runs Debezium's embedded engine, under the `peer` group's Python. Usage: debezium.py PROPERTIES_JSON FILE"""

import json
import sys

from jpype import JClass
from pydbzengine import BasePythonChangeHandler, DebeziumEngine
from pydbzengine.engine.jvm import ensure_jvm_started


class AppendLines(BasePythonChangeHandler):
    def handleJsonBatch(self, records):
        with open(sys.argv[2], "a") as file:
            for record in records:
                headers = {str(header.getKey()): str(header.getValue()) for header in record.headers()}
                key, value = (part and json.loads(str(part)) for part in (record.key(), record.value()))
                print(json.dumps({"key": key, "value": value, "headers": headers}), file=file)


ensure_jvm_started(jvm_opts=["-XX:TieredStopAtLevel=1"])
as_json = JClass("io.debezium.engine.format.Json")
with_headers = JClass("io.debezium.engine.format.KeyValueHeaderChangeEventFormat").of(as_json, as_json, as_json)
DebeziumEngine(json.loads(sys.argv[1]), AppendLines(), with_headers).run()
