"""Every version of the Avro schema of every event and request, as package data."""
