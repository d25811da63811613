"""Driving a cluster by writing Avro to Kafka: the requests, their seals, and a producer that sends them."""
