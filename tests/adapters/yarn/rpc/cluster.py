"""A real cluster that serves Hadoop RPC, and the stock Java programs that call it."""

import os
import subprocess
import sys
from functools import cached_property
from pathlib import Path

from tests.processes import Processes, clean_env, free_port
from tests.shared_data import unavailable
from tools import hadoop

QUEUES = """
[queues.default]

[queues.prod]
weight = 3
min = "50%"
reservable = true

[queues."research.vision"]
max_container = { memory = "2G" }
submit = { users = ["ann"] }
"""


def require_java():
    if not hadoop.can_run():
        unavailable("This test runs Hadoop's own clients. Install Maven and a JDK, version 17 or newer.")


def java_command(main, *arguments, conf=""):
    """The command that runs a main class: one of Hadoop's, or one from the folder `java`."""
    require_java()
    jars = hadoop.class_path()
    classes = hadoop.compiled(sorted(Path(__file__).with_name("java").glob("*.java")), jars)
    quiet = "-Dorg.slf4j.simpleLogger.defaultLogLevel=error"
    return ["java", *hadoop.QUICK_START, quiet, "-cp", f"{conf}:{classes}:{jars}", main, *map(str, arguments)]


class YarnCluster(Processes):
    def add_server(self, *options, env=None):
        (self.folder / "queues.toml").write_text(QUEUES)
        port = free_port()
        server = super().add_server("--rpc-port", port, "--queues", self.folder / "queues.toml", *options, env=env)
        server.rpc_port = port
        return server

    @cached_property
    def conf(self):
        self.clew("yarn-config", self.folder / "conf")
        return self.folder / "conf"

    def credentials(self, user, *options):
        path = self.folder / f"{user}.tokens"
        self.clew("token", "create", "--user", user, "--credentials", path, *options)
        return path

    def java(self, main, *arguments, credentials=None, check=True, **variables):
        done = subprocess.run(
            java_command(main, *arguments, conf=self.conf),
            env=self._java_env(credentials, **variables),
            capture_output=True,
            text=True,
            timeout=170,
        )
        assert done.returncode == 0 or not check, done.stdout + done.stderr
        return done

    def start_spark(self, script, *arguments, mode, credentials=None, settings=()):
        """Its output goes to the file `spark.out`."""
        require_java()
        home, quick = hadoop.spark_home(), " ".join(hadoop.QUICK_START)
        for_each_process = {"SPARK_LOCAL_IP": "127.0.0.1", "PYSPARK_PYTHON": sys.executable}
        chosen = {
            "spark.ui.enabled": "false",
            "spark.driver.host": "127.0.0.1",
            "spark.driver.bindAddress": "127.0.0.1",
            "spark.yarn.stagingDir": (self.folder / "staging").as_uri(),
            "spark.yarn.jars": f"local:{home}/jars/*",
            "spark.executor.instances": 2,
            "spark.executor.memory": "512m",
            **{f"spark.{each}.extraJavaOptions": quick for each in ("driver", "executor", "yarn.am")},
            **{f"spark.yarn.appMasterEnv.{name}": value for name, value in for_each_process.items()},
            **{f"spark.executorEnv.{name}": value for name, value in for_each_process.items()},
            **dict(settings),
        }
        options = [f"--conf={name}={value}" for name, value in chosen.items() if value is not None]
        command = [home / "bin/spark-submit", "--master=yarn", f"--deploy-mode={mode}", *options, script, *arguments]
        env = self._java_env(credentials, SPARK_HOME=str(home), HADOOP_CONF_DIR=str(self.conf), **for_each_process)
        with (self.folder / "spark.out").open("w") as output:
            return subprocess.Popen(command, env=env, cwd=self.folder, stdout=output, stderr=output)

    def _java_env(self, credentials, **variables):
        # This variable makes the clean-up of the cluster's containers kill this process too, if a test fails while it
        # runs.
        mark = {"CLEW_WORK_DIR": f"{self.folder}{os.sep}"}
        tokens = {"HADOOP_TOKEN_FILE_LOCATION": str(credentials)} if credentials else {}
        return clean_env(**mark, **tokens, **variables)
