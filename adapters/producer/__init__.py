"""Control a cluster by writing Avro requests to Kafka, without connecting to its servers.

Start with `producer.py`, the public `Producer`. `requests.py` defines the records, `sealing.py` encrypts them, and
`outcome_reader.py` finds their outcomes among the events. `registered_schemas.py` checks a schema from a registry. The
leader's side is in `adapters/server/`.
"""
