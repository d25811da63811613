"""Reservations: room promised for a later time."""
