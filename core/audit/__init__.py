"""Presents events to people, for `clew audit`, `clew events` and the console.

Start with `sentences.py`, which turns each event into a sentence. `subjects.py` says which application, node or queue
an event belongs to, and `node_losses.py` which containers ended because of their node. `visibility.py` says who may
see an event, and `waits.py` works out why applications waited. `reports.py` looks up the ids that sentences mention.
"""
