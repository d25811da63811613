"""Queues: the tree through which teams share the cluster."""
