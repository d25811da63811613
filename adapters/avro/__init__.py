"""The Avro encoding of events, and the schemas of events and requests.

Start with `event_codec.py`, which encodes and decodes one event. `journal.py` encodes the leader's decisions for the
log. `schema_builder.py` derives schemas from the Python records, and `registry.py` loads those stored in `schemas/`.
"""
