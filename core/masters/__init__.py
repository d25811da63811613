"""The API of application masters, which are programs that ask for containers and launch them, as in YARN.

`commands.py` has what a master sends, from registering to finishing, and `reports.py` has what it reads back. A
master's state and events belong to its application, so they are in `applications/`.
"""
