"""Nodes: the machines that agents offer."""
