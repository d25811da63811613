"""The log on Kafka. Nothing outside this package imports kafka-python.

Start with `log.py`, which reads and writes `<cluster>.events`. `blobs.py` and `request_topic.py` handle the other two
topics, and `topics.py` creates and checks all three. The remaining modules adapt kafka-python's clients.
"""
