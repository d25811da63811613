import uuid

import pytest
from confluent_kafka.schema_registry import SchemaRegistryClient

from clew.adapters.schema_registry.client import SchemaRegistry

pytestmark = pytest.mark.registry


def test_the_registry_serves_confluents_api(registry_url):
    subject = f"test-{uuid.uuid4().hex}-value"
    schema_id = SchemaRegistry(registry_url).register(subject, {"type": "record", "name": "Empty", "fields": []})
    assert SchemaRegistryClient({"url": registry_url}).get_latest_version(subject).schema_id == schema_id
