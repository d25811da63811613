"""The `clew` command.

`main.py` lists the commands, and each has a module here. A command parses its options, calls the Python client, and
prints through `output.py`; it has no rules of its own. `status.py` is a short example. Options that several commands
share are in `options.py` and the `*_options.py` modules.
"""
