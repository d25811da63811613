"""`clew run --script`, and what it makes of #SBATCH lines."""

import json

import pytest

from clew import InvalidRequestError, LocalCluster, Resource, Submission
from clew.adapters.cli.script.submission import with_script
from clew.core.values.units import parse_duration
from tests.processes import clean_env, run_clew


@pytest.fixture
def read(tmp_path, monkeypatch):
    """Gives the submission and the notes for a script with these lines after its #! line."""
    monkeypatch.chdir(tmp_path)

    def read(*lines, given=None, **command_line):
        lines = [f"#SBATCH {line}" if line.startswith("-") else line for line in lines]
        (tmp_path / "job.sh").write_text("\n".join(["#!/bin/sh", *lines]))
        return with_script(Submission(**command_line), "job.sh", given or {}, command_line.get("tasks"))

    return read


@pytest.mark.parametrize(
    ("line", "field", "value"),
    [
        ("--job-name=train", "name", "train"),
        ("--job-name train", "name", "train"),
        ("-Jtrain", "name", "train"),
        ("--job=train", "name", "train"),
        ("-J first -J train  # --job-name=comment", "name", "train"),
        ("--job-name='run #2 $HOME'", "name", "run #2 $HOME"),
        ("#SBATCH\t-J\ttrain#2", "name", "train"),
        ("##SBATCH -J train", "name", "job.sh"),
        ("# SBATCH -J train", "name", "job.sh"),
        ("-p gpu", "queue", "gpu"),
        ("--priority=0", "priority", 0),
        ("-C 'a100&ib'", "labels", ["a100", "ib"]),
        ("-w gpu[08-10,7],login", "nodes", ["gpu08", "gpu09", "gpu10", "gpu7", "login"]),
        ("-x r[1-2]n[1-2]", "avoid_nodes", ["r1n1", "r1n2", "r2n1", "r2n2"]),
        ("-a 1-7:2,20%4", "array", "1-7:2,20"),
        ("-a 1-7:2,20%4", "max_parallel", 4),
        ("-d afterok:1:2,afternotok:3", "after", ["1", "2"]),
        ("-d afterok:1:2,afternotok:3", "after_failure", ["3"]),
        ("-d 4", "after_any", ["4"]),
        ("--signal=USR1@90", "signal", "USR1@90"),
        ("--signal=RB:10", "signal", "B:10"),
        ("-o logs/%j.out -e logs/%j.out -D /data --open-mode=append --requeue", "output", "logs/%j.out"),
        ("-o /logs/%x.out", "output", "/logs/%x.out"),
        ("-D /data", "chdir", "/data"),
        ("--export=A=1,B=x=y", "env", {"A": "1", "B": "x=y"}),
        ("--export=NONE", "env", {}),
        ("--time=0", "time_limit_ms", None),
        ("--time=UNLIMITED", "time_limit_ms", None),
    ],
)
def test_an_option_with_an_equivalent_is_honoured_without_a_note(read, line, field, value):
    submission, notes = read(line)

    assert (getattr(submission, field), notes) == (value, [])


@pytest.mark.parametrize(
    ("written", "meant"),
    {"30": "30m", "10:30": "10m30s", "36:00:00": "36h", "2-3": "2d3h", "2-3:4": "2d3h4m", "0-0:90:5": "90m5s"}.items(),
)
def test_times_are_in_slurms_units(read, written, meant):
    assert read(f"-t {written}")[0].time_limit_ms == parse_duration(meant)


@pytest.mark.parametrize(
    ("line", "size"),
    [
        ("--mem=3000", Resource(3000, 1)),
        ("--mem=2G -c4", Resource(2048, 4)),
        ("-n 4 -c 2 --mem-per-cpu=500M", Resource(4000, 8)),
        ("-N1 --ntasks-per-node=3 --gpus-per-task=1", Resource(1024, 3, gpus=3)),
        ("-n 2 --ntasks-per-node=8", Resource(1024, 2)),
        ("--gres=gpu", Resource(1024, 1, gpus=1)),
        ("--gres=gpu:2 --cpus-per-gpu=3 --mem-per-gpu=4G", Resource(8192, 6, gpus=2)),
        ("-G 2", Resource(1024, 1, gpus=2)),
    ],
)
def test_the_script_runs_once_with_room_for_all_its_tasks(read, line, size):
    submission, notes = read(line)

    assert (submission.tasks, submission.resource, notes) == (1, size, [])


def test_several_nodes_need_a_gang_whose_copies_share_each_nodes_amounts(read):
    line = "--nodes=2 --ntasks-per-node=4 --gres=gpu:4 --mem=8G -c 3"

    once, (note,) = read(line)
    gang, notes = read(line, gang=True)

    assert (once.tasks, once.resource) == (1, Resource(8192, 12, gpus=4))
    assert note.startswith("job.sh:2: --nodes=2 is not honoured") and note.endswith("8 tasks, add --gang.")
    assert (gang.tasks, gang.tasks_per_node, gang.resource, notes) == (8, 4, Resource(2048, 3, gpus=1), [])
    assert [read(each, gang=True)[0].tasks for each in ("-N 3", "-N 2 -n 6", "-c 2")] == [3, 6, 1]
    assert read(line, gang=True, tasks=1)[0].tasks == 1


@pytest.mark.parametrize("line", ["-d singleton,afterok:1", "-d afterok:1,after:2+10", "-d aftercorr:1"])
def test_a_dependency_with_no_exact_equivalent_still_waits_for_what_it_can(read, line):
    submission, (note,) = read(line)

    assert submission.after == ["1"] and note.startswith(f"job.sh:2: {line} is ")


def test_the_command_line_wins(read):
    lines = "-J a -t 5 -p one,two --priority=9 -c 2 --mem-per-cpu=1G -a 0-9%2 -d afterok:1 --export=A=1,B=1"

    submission, notes = read(
        lines, given={"vcores": 3}, name="b", queue="q", priority=0, array="5", after_any=["2"], env={"B": "2"}
    )

    assert (submission.name, submission.queue, submission.priority, submission.time_limit_ms) == ("b", "q", 0, 300_000)
    assert (submission.resource, submission.array, submission.max_parallel) == (Resource(3072, 3), "5", None)
    assert (submission.after, submission.after_any, submission.env, notes) == ((), ["2"], {"A": "1", "B": "2"}, [])


def test_export_all_copies_the_environment_without_the_users_token(read, monkeypatch):
    monkeypatch.setenv("CLEW_TOKEN", "secret")
    monkeypatch.setenv("DAY", "monday")

    env = read("--export=ALL,NEW=1")[0].env

    assert (env["DAY"], env["NEW"], "CLEW_TOKEN" in env) == ("monday", "1", False)


@pytest.mark.parametrize(
    ("line", "start"),
    [
        ("--mail-type END", "--mail-type END is ignored"),
        ("-A physics", "-A physics is ignored"),
        ("-Hc1", "-H is ignored"),
        ("--exclusive", "--exclusive is ignored"),
        ("--partiton gpu", '--partiton gpu is ignored: Clew does not know this option. Did you mean "--partition"?'),
        ("--mem=0", "--mem=0 is ignored"),
        ("-p a,b", "-p a,b is ignored"),
        ("-C 'a|b'", "-C a|b is ignored"),
        ("-d singleton", "-d singleton is not honoured for singleton"),
        ("-d afterok:1?afterok:2", "-d afterok:1?afterok:2 is ignored"),
        ("--signal=KILL@30", "--signal=KILL@30 is ignored"),
        ("-o step%s.out", "-o step%s.out is ignored"),
        ("-o out.txt", "-o out.txt is in the job's own folder"),
        ("-e errors.txt", "-e errors.txt is ignored"),
        ("--gres=gpu:a100:2", "--gres=gpu:a100:2 is honoured without the type a100"),
        ("--gres=gpu:1,scratch:10G", "--gres=gpu:1,scratch:10G is not honoured for scratch"),
        ("  #SBATCH --mem=9G", "#SBATCH --mem=9G is ignored, as by sbatch: it is indented"),
        ("#PBS -l mem=9gb", "#PBS -l mem=9gb is ignored"),
        ("time srun python train.py", "Clew has no srun"),
        ("first=$(scontrol show hostnames | head -1)  # not srun at all", "Clew has no scontrol"),
        ("cd $SLURM_TMPDIR $SLURM_TMPDIR $SLURM_JOB_ID", "SLURM_TMPDIR is not set"),
    ],
)
def test_whatever_is_not_honoured_is_named_with_its_line(read, line, start):
    submission, (note,) = read("--requeue", line)

    assert note.startswith(f"job.sh:3: {start}") and submission.resource.memory_mb == 1024


def test_directives_stop_at_the_first_command_and_not_at_comments_or_blank_lines(read):
    submission, notes = read("", "  # a comment", "-c 2", "set -e", "-c 4")

    assert submission.resource.vcores == 2
    assert notes == ["job.sh:6: #SBATCH -c 4 is ignored, as by sbatch: it comes after the first command, on line 5."]


@pytest.mark.parametrize(
    "line",
    [
        *("--time=2h", "--time = 5", "--mem=lots", "-c $N", "-c 0", "-c", "-J 'open", "-J two words", "--cpus=4"),
        *("-a 5-1", "-w n[1-", "-w n[1-999999999]", "-d afterok:", "#SBATCH hetjob", "#SBATCH \u2013mem=1G"),
        *("-d afterok:$PREVIOUS", "-d afterokay:1"),
    ],
)
def test_what_sbatch_would_refuse_is_refused_with_its_line(read, line):
    with pytest.raises(InvalidRequestError, match=r"^job\.sh:2: "):
        read(line)


@pytest.mark.parametrize(
    ("data", "message"),
    [(b"\n", "is empty"), ("#!/bin/sh".encode("utf-16"), "as UTF-8"), (b"#!/bin/sh\rtrue\r", "CR alone")],
)
def test_a_file_that_is_no_script_is_refused(tmp_path, data, message):
    (tmp_path / "job.sh").write_bytes(data)

    with pytest.raises(InvalidRequestError, match=message):
        with_script(Submission(), str(tmp_path / "job.sh"), {})


@pytest.fixture(scope="module")
def clew():
    with LocalCluster() as cluster:
        env = clean_env(CLEW_HOME=str(cluster.home))
        yield lambda *words, **options: run_clew(*map(str, words), env=env, **options)


def test_an_array_script_saved_on_windows_runs_with_its_arguments_and_slurms_variables(clew, tmp_path):
    script = tmp_path / "my job.sh"
    script.write_text(
        "#!/bin/sh\n#SBATCH --array=3-7:4%1 -c 2 -J 'a $name'\n#SBATCH --mail-type=END\n"
        'echo "$SLURM_ARRAY_TASK_ID/$SLURM_ARRAY_TASK_MAX $SLURM_CPUS_PER_TASK $SLURM_JOB_NAME $PWD $# $1"\n',
        encoding="utf-8-sig",
        newline="\r\n",
    )

    done = clew("run", "--script", script, "--chdir", "/", "--", "--rate=a b", "*")

    assert sorted(done.stdout.splitlines()) == [f"{task}/7 2 a $name / 2 --rate=a b" for task in (3, 7)]
    assert f"{script}:3: --mail-type=END is ignored" in done.stderr
    assert json.loads(clew("app", "status", "a $name", "--json").stdout)["max_parallel"] == 1


def test_a_script_without_a_first_line_is_run_by_bash_and_gets_no_slurm_variables(clew, tmp_path):
    (tmp_path / "plain").write_text("[[ -z $(env | grep ^SLURM) ]] && exit 7\n")

    done = clew("run", "--script", tmp_path / "plain", check=False)

    assert done.returncode == 7 and "There is no #! line" in done.stderr


def test_an_interpreter_that_the_node_lacks_is_named(clew, tmp_path):
    (tmp_path / "job").write_text("#! /opt/absent/python -u\n")

    done = clew("run", "--script", tmp_path / "job", check=False)

    assert done.returncode == 127 and "/opt/absent/python" in done.stderr


def test_a_command_or_a_script_is_needed(clew):
    assert "--script" in clew("run", check=False).stderr
