"""Prints a cluster's events from Kafka, one JSON object a line, until interrupted. It does not import Clew.

    python follow_events.py kafka://127.0.0.1:9092/clew

It needs kafka-python, fastavro and the schemas, which `clew schemas DIR` writes out.
"""

import argparse
import base64
import io
import json
import sys
from contextlib import suppress
from pathlib import Path

import fastavro
from fastavro.schema import fingerprint, to_parsing_canonical_form
from kafka import KafkaConsumer, TopicPartition


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--schemas", type=Path, default=Path(__file__).absolute().parent / "../../schemas")
    parser.add_argument("log")
    options = parser.parse_args()
    brokers, _, cluster = options.log.removeprefix("kafka://").partition("/")

    # A record begins with C3 01 and the fingerprint of its schema: Avro's single-object encoding.
    schemas = {}
    for path in options.schemas.rglob("*.avsc"):
        schema = json.loads(path.read_bytes())
        prefix = b"\xc3\x01" + bytes.fromhex(fingerprint(to_parsing_canonical_form(schema), "CRC-64-AVRO"))
        schemas[prefix] = schema["name"], fastavro.parse_schema(schema)

    # Without read_committed, a consumer also sees what a leader wrote and never committed.
    with KafkaConsumer(
        bootstrap_servers=brokers.split(","), isolation_level="read_committed", allow_auto_create_topics=False
    ) as consumer:
        consumer.assign([TopicPartition(f"{cluster}.events", 0)])
        consumer.seek_to_beginning()
        for message in consumer:
            if message.value[:10] not in schemas:
                sys.exit(f"The event at offset {message.offset} has a schema that {options.schemas} lacks. Update it.")
            name, schema = schemas[message.value[:10]]
            event = fastavro.schemaless_reader(io.BytesIO(message.value[10:]), schema)
            print(json.dumps({"type": name, **event}, default=lambda raw: base64.b64encode(raw).decode()), flush=True)


if __name__ == "__main__":
    with suppress(KeyboardInterrupt):
        main()
