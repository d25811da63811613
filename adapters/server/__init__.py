"""The server.

One thread decides, so there are no locks. It applies each event at once, and commits them in groups from another
thread. No reply, and no order to an agent, leaves before the state that it saw is durable. After any failure to append,
the server throws its state away and rebuilds it from the log. A standby replays the same events.
"""
