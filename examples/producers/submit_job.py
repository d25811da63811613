"""Submits a job by writing one Avro record to Kafka, and prints its application's id. It does not import Clew.

    export CLEW_TOKEN=$(clew token create --user alice)
    python submit_job.py kafka://127.0.0.1:9092/clew CLUSTER_ID -- echo hello

`clew status --json` gives the cluster's id. With no CLEW_TOKEN it sends plain text, which needs `--auth simple`.
It needs kafka-python, fastavro, cryptography and the schemas, which `clew schemas DIR` writes out.
"""

import argparse
import getpass
import io
import json
import os
import sys
import time
import uuid
from pathlib import Path
from typing import Any

import fastavro
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from fastavro.schema import fingerprint, to_parsing_canonical_form
from kafka import KafkaConsumer, KafkaProducer, TopicPartition

TEN_MINUTES = 600_000


class Schema:
    """Avro's single-object encoding: C3 01, the schema's fingerprint, then the record."""

    def __init__(self, path: Path) -> None:
        self.schema = json.loads(path.read_bytes())
        self.prefix = b"\xc3\x01" + bytes.fromhex(fingerprint(to_parsing_canonical_form(self.schema), "CRC-64-AVRO"))

    def encode(self, record: dict[str, Any]) -> bytes:
        out = io.BytesIO()
        fastavro.schemaless_writer(out, self.schema, record)
        return self.prefix + out.getvalue()

    def decode(self, value: bytes) -> Any:
        """None for a record of another schema."""
        return fastavro.schemaless_reader(io.BytesIO(value[10:]), self.schema) if value[:10] == self.prefix else None


def sealed(request: bytes, token: str, cluster_id: str) -> dict[str, Any]:
    key = HKDF(SHA256(), 32, salt=cluster_id.encode(), info=b"clew request").derive(token.encode())
    token_id = token[token.index(".") + 1 : token.rindex(".")]
    now, nonce = int(time.time() * 1000), os.urandom(12)
    expiry = now + TEN_MINUTES
    payload = AESGCM(key).encrypt(nonce, request, f"{token_id} {now} {expiry}".encode())
    return {"token_id": token_id, "sent_time": now, "expiry_time": expiry, "nonce": nonce, "payload": payload}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--schemas", type=Path, default=Path(__file__).absolute().parent / "../../schemas")
    parser.add_argument("log")
    parser.add_argument("cluster_id")
    parser.add_argument("command", nargs="+")
    options = parser.parse_args()
    brokers, _, cluster = options.log.removeprefix("kafka://").partition("/")
    schemas = {path.stem: Schema(path) for path in options.schemas.rglob("*.avsc")}

    token, request_id = os.environ.get("CLEW_TOKEN"), str(uuid.uuid4())
    spec = {"name": "from-kafka", "launch": {"command": options.command}, "resource": {"memory_mb": 256, "vcores": 1}}
    user = "" if token else getpass.getuser()
    value = schemas["SubmitRequest"].encode({"request_id": request_id, "user": user, "spec": spec})
    if token:
        value = schemas["SealedRequest"].encode(sealed(value, token, options.cluster_id))

    settings = {"bootstrap_servers": brokers.split(","), "allow_auto_create_topics": False}
    events = TopicPartition(f"{cluster}.events", 0)
    with (
        KafkaConsumer(**settings, isolation_level="read_committed", consumer_timeout_ms=60_000) as consumer,
        KafkaProducer(**settings) as producer,
    ):
        # Find the end of the events first, so that the outcome cannot be missed.
        consumer.assign([events])
        consumer.seek(events, consumer.end_offsets([events])[events])
        offset = producer.send(f"{cluster}.requests", value).get(30).offset
        for message in consumer:
            if (event := schemas["RequestAccepted"].decode(message.value)) and event["offset"] == offset:
                print(event["application_id"])
                return
            if (event := schemas["RequestRefused"].decode(message.value)) and event["offset"] == offset:
                sys.exit(event["message"])
            event = schemas["RecordsRefused"].decode(message.value)
            if event and event["first_offset"] <= offset <= event["last_offset"]:
                sys.exit(f"The record was refused. {' '.join(event['reasons'])}")
    sys.exit(f"Request {request_id} has no outcome yet. Check that a server leads the log.")


if __name__ == "__main__":
    main()
