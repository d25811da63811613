"""Submits by topic and by HTTP in turn, until its standard input closes. It uses only what 0.1.0 offers.

    python steady_sender.py LOG_URL STARTS_FILE

It prints the request id and the application's id of each acknowledged submission.
"""

import select
import sys

from clew import Client, Producer, Resource, Submission

MOST_ROUNDS = 2_000

log_url, starts = sys.argv[1:]


def job(name):
    command = ["sh", "-c", 'echo "$CLEW_CONTAINER_ID" >> "$0"', starts]
    return Submission(command=command, resource=Resource(64, 1), request_id=name)


with Client(patience=120) as client, Producer(log_url) as producer:
    for number in range(MOST_ROUNDS):
        if select.select([sys.stdin], [], [], 0.3)[0]:
            break
        name = producer.submit(job(f"topic-{number}"))
        print(name, producer.wait(name, 120).application_id, flush=True)
        print(f"http-{number}", client.submit_application(job(f"http-{number}")), flush=True)
