"""Applications, their attempts, and their asks for containers.

An application is either a number of tasks that Clew launches, or a master that asks for its own containers. Start with
`spec.py`, which is what a user submits, and `lifecycle.py`. `commands.py` accepts a submission, and `decisions.py` says
what follows when one of its containers starts or ends.
"""
