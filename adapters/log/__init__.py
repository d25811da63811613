"""The event log, which is Clew's only source of truth, and the blobs stored beside it.

Start with `interface.py`, which says what any log must guarantee. `sqlite/` implements it for one machine and `kafka/`
for several, and `urls.py` opens either by its URL. A log stores bytes: `adapters/avro/` encodes the events.
"""
