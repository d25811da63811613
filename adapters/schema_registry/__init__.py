"""Confluent's schema registry: its wire format (`framing.py`) and a client for its REST API (`client.py`)."""
