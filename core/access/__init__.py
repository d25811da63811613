"""Who is calling, what they may do, and the tokens that identify them.

Start with `caller.py`, and then `decisions.py`, which has the permission checks. The core records each token's claims
and expiry. The server signs and verifies the token itself.
"""
