"""A cluster set up as a Hadoop shop would have it: Hadoop on each node, a shuffle service, and perhaps HDFS."""

import getpass
import subprocess
from functools import cached_property

from tests.adapters.yarn.rpc.cluster import YarnCluster, require_java
from tests.processes import eventually, free_port
from tools import frameworks, hadoop
from tools.real_yarn import LOGGING, write_site_file

USER = getpass.getuser()
TIMEOUT = 600
JAVA_OPTIONS = " ".join(["-Xmx256m", *hadoop.QUICK_START])
SMALL_JOBS = {
    "yarn.app.mapreduce.am.resource.mb": 512,
    "yarn.app.mapreduce.am.command-opts": JAVA_OPTIONS,
    "mapreduce.task.io.sort.mb": 16,
    "mapreduce.client.completion.pollinterval": 200,
    **{f"mapreduce.{kind}.memory.mb": 512 for kind in ("map", "reduce")},
    **{f"mapreduce.{kind}.java.opts": JAVA_OPTIONS for kind in ("map", "reduce")},
    **{f"mapreduce.{kind}.speculative": "false" for kind in ("map", "reduce")},
}


class Program:
    def __init__(self, command, env, output):
        self._output = output
        with output.open("w") as file:
            self.process = subprocess.Popen(
                list(map(str, command)), env=env, cwd=output.parent, stdin=subprocess.PIPE, stdout=file, stderr=file
            )

    @property
    def output(self):
        return self._output.read_text(errors="replace")

    def until(self, condition):
        def holds():
            assert self.process.poll() is None, self.output
            return condition()

        return eventually(holds, TIMEOUT)

    def finish(self, status=0):
        assert self.process.wait(TIMEOUT) == status, self.output
        return self.output


class Estate(YarnCluster):
    def __init__(self, folder):
        super().__init__(folder)
        require_java()
        self.home, self._programs = frameworks.hadoop_home(), 0
        self.file_system = folder.as_uri()
        """Where jobs are staged."""

    @cached_property
    def admin(self):
        return self.client()

    @cached_property
    def hadoop_env(self):
        # A master that stops a container on a lost node would otherwise try for three minutes.
        site, name = self.conf / "yarn-site.xml", "yarn.client.nodemanager-connect.max-wait-ms"
        shorter = f"<property><name>{name}</name><value>10000</value></property></configuration>"
        site.write_text(site.read_text().replace("</configuration>", shorter))
        (self.conf / "log4j.properties").write_text(LOGGING.replace("${level}", "INFO"))
        return {"HADOOP_HOME": str(self.home), "HADOOP_COMMON_HOME": str(self.home), "HADOOP_CONF_DIR": str(self.conf)}

    @cached_property
    def tokens(self):
        return self.credentials(USER)

    def add_node(self, *options, **sizes):
        return self.add_agent(
            None, "--rpc-port", free_port(), "--shuffle-port", free_port(), *options, env=self.hadoop_env, **sizes
        )

    def start(self, program, *arguments, **variables):
        """Start one of Hadoop's commands, or a program by its path."""
        self._programs += 1
        env = self._java_env(self.tokens, **self.hadoop_env) | variables
        return Program([self.home / "bin" / program, *arguments], env, self.folder / f"program{self._programs}.out")

    def run(self, program, *arguments, **variables):
        return self.start(program, *arguments, **variables).finish()

    def start_example(self, name, *arguments, settings=()):
        chosen = SMALL_JOBS | {"yarn.app.mapreduce.am.staging-dir": f"{self.file_system}/staging"} | dict(settings)
        options = [f"-D{key}={value}" for key, value in chosen.items()]
        return self.start("hadoop", "jar", frameworks.mapreduce_examples(), name, *options, *arguments)

    def start_hdfs(self):
        self.file_system, data = f"hdfs://127.0.0.1:{free_port()}", self.folder / "hdfs"
        addresses = ("namenode.http-address", "datanode.address", "datanode.ipc.address", "datanode.http.address")
        write_site_file(self.conf / "core-site.xml", {"fs.defaultFS": self.file_system, "hadoop.tmp.dir": data})
        write_site_file(
            self.conf / "hdfs-site.xml", {"dfs.replication": 1, **{f"dfs.{each}": "127.0.0.1:0" for each in addresses}}
        )
        # Their pages are in no published jar, and they do not start without these folders.
        for name in ("hdfs", "datanode", "static"):
            (self.conf / "webapps" / name).mkdir(parents=True)
        self.run("hdfs", "namenode", "-format", "-nonInteractive")
        namenode = self.start("hdfs", "namenode")
        namenode.until(lambda: "NameNode RPC up" in namenode.output)
        datanode = self.start("hdfs", "datanode")
        datanode.until(lambda: "sent block report" in datanode.output)

    def newest(self):
        found = self.admin.get_applications()
        return max(found, key=lambda app: app.start_time) if found else None

    def containers(self):
        app = self.newest()
        return self.admin.get_containers(app.application_id) if app else []
