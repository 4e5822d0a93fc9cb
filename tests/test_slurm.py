"""The cluster jobs, on a real one-node Slurm that listens on loopback."""

import getpass
import json
import os
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.servers import free_port, program
from tests.support import ROOT, read_lines, wait_until

pytestmark = pytest.mark.slow

SUBMIT = ROOT / "train" / "submit.sh"
# A requeued job waits for its credential to expire, which by default takes two minutes.
CONFIG = """
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser={user}
SlurmdUser={user}
AuthInfo=socket={home}/munge.socket,cred_expire=10
StateSaveLocation={home}/state
SlurmdSpoolDir={home}/spool
SlurmctldPidFile={home}/slurmctld.pid
SlurmdPidFile={home}/slurmd.pid
ProctrackType=proctrack/linuxproc
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
NodeName=localhost NodeAddr=127.0.0.1 CPUs=2
PartitionName=main Nodes=localhost Default=YES
"""


@pytest.fixture
def slurm(tmp_path):
    """The environment in which Slurm's commands reach this cluster."""
    munged, controller, node = map(program, ("munged", "slurmctld", "slurmd"))
    home = tmp_path / "slurm"
    home.mkdir()
    (home / "slurm.conf").write_text(CONFIG.format(ports=[free_port(), free_port()], user=getpass.getuser(), home=home))
    (home / "munge.key").write_bytes(os.urandom(64))
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    variables = os.environ | {"SLURM_CONF": str(home / "slurm.conf"), "PATH": path, "OMP_NUM_THREADS": "1"}
    files = {"socket": "socket", "key-file": "key", "pid-file": "pid", "seed-file": "seed"}
    with ExitStack() as daemons, (home / "daemons.log").open("w") as log:

        def start(*arguments):
            process = daemons.enter_context(subprocess.Popen(arguments, env=variables, stdout=log, stderr=log))
            daemons.callback(process.terminate)

        start(munged, "--foreground", "--force", *(f"--{flag}={home}/munge.{end}" for flag, end in files.items()))
        wait_until((home / "munge.socket").exists)
        start(controller, "-D")
        start(node, "-D", "-N", "localhost")
        wait_until(lambda: "idle\n" in output(variables, "sinfo", "--noheader", "--format=%t"), 60)
        daemons.callback(output, variables, "scancel", "--partition=main")
        yield variables


def output(variables, *arguments):
    return subprocess.run(arguments, env=variables, capture_output=True, text=True).stdout


def test_the_chain_of_jobs_survives_a_requeue_and_ends_in_a_report(slurm, tiny_model, server, tmp_path):
    run = tmp_path / "run"
    config = {
        "env": {"name": "desk", "train_tasks": 12, "eval_tasks": 6},
        "agent": {"max_reply_tokens": 4, "max_steps": 6},
        "teacher": {"model": "big", "base_url": server.url},
        "student": {"model": str(tiny_model), "dtype": "float32", "device": "cpu"},
        "collect": {"guide": True},
        "train": {"epochs": 12, "checkpoint_steps": 2},
    }
    (tmp_path / "tiny.yaml").write_text(json.dumps(config))
    jobs = {"COLLECT": "--array=0-2", "TRAIN": "--cpus-per-task=2", "COMPARE": "--array=1-2"}
    variables = slurm | jobs | {"PROCESSES_PER_NODE": "2", "ARMS": "student-tuned"}
    queued = subprocess.check_output([SUBMIT, tmp_path / "tiny.yaml", run], env=variables, text=True, cwd=tmp_path)
    training = queued.splitlines()[1].split()[0]

    def logs():
        return "".join(path.read_text() for path in sorted(run.glob("logs/*")))

    def is_done():
        return not output(slurm, "squeue", "--noheader")

    wait_until(lambda: any(run.glob("checkpoints/*/checkpoint-*")) or is_done(), 300)
    output(slurm, "scancel", "--batch", "--signal=USR1", training)
    wait_until(is_done, 400)

    assert all(words in logs() for words in ("Merged 3 shards", "by SIGTERM", "Resuming", "Merged 2 shards")), logs()
    assert len([one for one in read_lines(run / "episodes.jsonl") if one["source"] == "teacher"]) == 12
    assert json.loads((run / "report.json").read_text())["arms"]["student-tuned"]["n"] == 6
