"""Starts brokers for one test alone, which it may stop, kill or configure."""

from tests.shared_data import unavailable
from tools.jar_cluster import can_run_jars, jar_cluster


def own_cluster(size=1, **options):
    if not can_run_jars():
        unavailable("This test runs brokers of its own. Install Maven and Java 17 or newer.")
    return jar_cluster(size, **options)
