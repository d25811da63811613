"""What has become of containers' results: their output and kept files, which nodes save in the store.

The results themselves never pass through the core. Start with `outcomes.py`. An outcome can change after its container
and its application have gone to the archive, whose records never change, so `state.py` adds later records to them.
"""
