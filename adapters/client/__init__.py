"""The Python client, which the `clew` command also uses.

`client.py` has `Client`, for users and administrators, and `queries.py` the read-only methods that it shares with
`clew.replay`. `master.py` is for application masters, and `agent_link.py` for agents. All of them send requests through
`transport.py`, which finds the leader and retries through a failover.
"""
