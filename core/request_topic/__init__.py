"""The record of the requests that producers have sent through Kafka, by which none is executed twice.

Start with `events.py`. `state.py` holds the consumer's offset and the windows of recent requests. The server reads the
topic itself.
"""
