"""The log on Kafka. Nothing outside this folder imports kafka-python."""
