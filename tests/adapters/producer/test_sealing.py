"""The bytes of requests are what docs/building/producers.md says."""

import hmac
import re
from pathlib import Path

import pytest
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from clew.adapters.avro.registry import versions_in
from clew.adapters.producer import sealing
from clew.adapters.producer.requests import KillRequest, decode, encode

PAGE = (Path(__file__).parents[3] / "docs/building/producers.md").read_text()
VECTOR = dict(line.split(maxsplit=1) for line in PAGE.split("```text\n")[1].split("```")[0].splitlines())
NONCE, REQUEST, KEY, PAYLOAD, RECORD = (bytes.fromhex(each) for each in list(VECTOR.values())[-5:])


def test_a_producer_writes_the_documented_vector():
    request = encode(KillRequest(request_id="r1", application_id="application_1700000000000_0001"))
    key, token_id = sealing.sealing_key(VECTOR["token"], VECTOR["cluster_id"]), sealing.token_id_of(VECTOR["token"])

    sealed = sealing.seal(request, key, token_id, int(VECTOR["sent_time"]), int(VECTOR["expiry_time"]), NONCE)

    assert (request, key, encode(sealed)) == (REQUEST, KEY, RECORD)
    assert sealing.unseal(decode(RECORD), KEY) == REQUEST


def test_the_vector_follows_from_the_documented_steps():
    extracted = hmac.digest(VECTOR["cluster_id"].encode(), VECTOR["token"].encode(), "sha256")

    assert hmac.digest(extracted, b"clew request\x01", "sha256") == KEY
    assert AESGCM(KEY).encrypt(NONCE, REQUEST, VECTOR["associated"].encode()) == PAYLOAD


def test_the_documented_fingerprints_are_those_of_the_schemas():
    documented = dict(re.findall(r"^\| `(\w+)` \| `([0-9a-f]{16})` ", PAGE, re.MULTILINE))

    assert documented == {each.name: each.fingerprint for each in versions_in("requests").values() if each.level == 1}


@pytest.mark.parametrize(
    "schema", [each.schema for each in versions_in("requests").values()], ids=lambda schema: schema["name"]
)
def test_no_schema_lets_a_few_bytes_ask_for_endless_work(schema):
    """Avro's reader would loop over a huge list of nothings, and overflow its stack on a type that holds itself."""

    def check(kind, within):
        match kind:
            case {"type": "record", "name": name, "fields": fields}:
                assert fields
                for field in fields:
                    check(field["type"], {*within, name})
            case {"items": item} | {"values": item}:
                assert item != "null"
                check(item, within)
            case list():
                for branch in kind:
                    check(branch, within)
            case str():
                assert kind not in within

    check(schema, set())
