"""The Avro schemas of every event, as package data."""
