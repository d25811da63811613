"""A PySpark job that shuffles between its executors. It runs one round, and another for each file that it awaits."""

import os
import sys
import time
from pathlib import Path

from pyspark import SparkContext

folder, *gates = sys.argv[1:]
with SparkContext(appName="squares") as spark:
    for gate in ["start", *gates]:
        while gate != "start" and not Path(folder, gate).exists():
            time.sleep(0.1)
        squares = spark.parallelize(range(1000), 4).map(lambda n: (n % 2, n * n)).reduceByKey(int.__add__, 2)
        print(f"After {gate}: {sorted(squares.collect())}", flush=True)
        Path(folder, f"after-{gate}").write_text(os.environ.get("CONTAINER_ID", ""))
