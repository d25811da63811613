"""Schedules: jobs that the cluster submits by itself, at the times that a cron expression gives.

Each of those times is an *occurrence*. It is either submitted, as an ordinary application of the schedule's owner, or
skipped with a logged cause. The core reads no cron expression and no time zone: the server works out each next time,
and the event carries it. Start with `definition.py`, and then `occurrence_commands.py`.
"""
