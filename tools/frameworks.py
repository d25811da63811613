"""An installation of Hadoop, and one of Flink, put together from their published parts for the tests that run them.

`python -m tools.frameworks` fetches what `make test` needs ahead of time.
"""

from pathlib import Path

from tools.hadoop import QUICK_START, cached, class_path, jar, pip_install

HADOOP_VERSION = "3.4.2"
"""Hadoop's examples and DistributedShell have not been published for a later one."""
FLINK_VERSION = "2.3.0"
_PARTS = ("client", "common", "hdfs", "yarn-client", "mapreduce-client-app")
# Hadoop's own scripts are not published with its jars. Each of their commands only runs a class.
_LAUNCHER = f"""#!/bin/bash
jars="$HADOOP_CONF_DIR:$(dirname "$0")/../share/hadoop/common/lib/*"
case $1 in
  classpath) echo "$jars"; exit;;
  fs) main=org.apache.hadoop.fs.FsShell;;
  jar) main=org.apache.hadoop.util.RunJar;;
  logs) main=org.apache.hadoop.yarn.client.cli.LogsCLI;;
  top) main=org.apache.hadoop.yarn.client.cli.TopCLI;;
  namenode) main=org.apache.hadoop.hdfs.server.namenode.NameNode;;
  datanode) main=org.apache.hadoop.hdfs.server.datanode.DataNode;;
esac
shift
exec java {" ".join(QUICK_START)} --add-opens=java.base/java.lang=ALL-UNNAMED -cp "$jars:$HADOOP_CLASSPATH" $main "$@"
"""


def hadoop_home(version: str = HADOOP_VERSION) -> Path:
    """It has `bin/hadoop`, `bin/hdfs` and `bin/yarn`, and its jars are where YARN's default class path looks."""
    artifacts = (*(f"org.apache.hadoop:hadoop-{part}:{version}" for part in _PARTS), "org.slf4j:slf4j-reload4j:1.7.36")
    jars = Path(class_path(artifacts)).parent

    def build(folder: Path) -> None:
        (folder / "share/hadoop/common").mkdir(parents=True)
        (folder / "share/hadoop/common/lib").symlink_to(jars)
        (folder / "bin").mkdir()
        for name in ("hadoop", "hdfs", "yarn"):
            (folder / "bin" / name).write_text(_LAUNCHER)
            (folder / "bin" / name).chmod(0o755)

    return cached(f"hadoop-{version}-{jars.name}", build)


def mapreduce_examples() -> Path:
    return jar(f"org.apache.hadoop:hadoop-mapreduce-examples:{HADOOP_VERSION}")


def distributed_shell() -> Path:
    return jar(f"org.apache.hadoop:hadoop-yarn-applications-distributedshell:{HADOOP_VERSION}")


def flink_home() -> Path:
    def build(folder: Path) -> None:
        pip_install(folder, f"apache-flink=={FLINK_VERSION}")
        pip_install(folder / "libraries", f"apache-flink-libraries=={FLINK_VERSION}")
        (folder / "libraries/pyflink/lib").rename(folder / "pyflink/lib")

    return cached(f"flink-{FLINK_VERSION}", build) / "pyflink"


def flink_example(name: str) -> Path:
    return jar(f"org.apache.flink:flink-examples-streaming:{FLINK_VERSION}:jar:{name}")


if __name__ == "__main__":
    print(hadoop_home())
    print(mapreduce_examples())
