"""`clew publish`: follows a log, and writes Kafka topics that any tool can read without knowing Clew's events.

The publisher is one more reader of the log. It replays events with the same state machines as a server, and
`projection.py` turns each decision into transitions and changed reports. `writer.py` writes those, together with a
checkpoint of how far it has come, in one Kafka transaction. After any failure the publisher starts again from the last
checkpoint, so nothing is lost or written twice.

Start with `publisher.py`. `topics.py` lists the topics and derives their schemas.
"""
