"""Clew's rules: the cluster's state, the events that change it, and the decisions that produce those events.

The core does no I/O, and has no clock, randomness or threads. The adapters pass in the time and the caller, and store
the events. Nothing here is public unless `clew` exports it.

Start with `commands/engine.py`, which runs a command and applies its events. Then read `nodes/`, a small concept that
has a file in every layer.

Each concept, such as `applications/` or `nodes/`, has a folder, in which a file's name gives its layer. Code that spans
concepts is in the folder that is named after its layer.

    Layer      In a concept's folder  Across concepts  Holds
    values     any other name         values/          Specs, enums, lifecycles and algorithms that need no cluster
    state      state.py               state/           What the events so far add up to
    events     events.py              events/          Logged facts. Their `apply` methods alone change the state
    decisions  decisions.py           decisions/       Rules that read the state, and yield events or raise errors
    queries    reports.py             queries/         Requests that read the state, and the reports that they return
    commands   commands.py            commands/        Requests that check the caller, run decisions and reply

A file imports only from its own layer and from those listed before it, and imports never form a cycle. Commands come
after queries because some of them reply with a report. A concept that needs several files in one layer gives them a
prefix, as in `retry_decisions.py`. `scheduling/` is in the decisions layer, but for its `why` query, and `audit/` is in
the queries layer. `lint-imports` enforces all this, from the table in pyproject.toml.

`errors.py`, `ids.py` and `resources.py` are values too. They stay at the top because their classes are public, and
users' pickles name them by module.
"""
