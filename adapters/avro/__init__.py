"""Avro: the schemas that the records give, and the bytes of events."""
