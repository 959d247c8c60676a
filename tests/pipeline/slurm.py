"""A one-machine Slurm on loopback."""

import getpass
import os
import socket
import subprocess
from contextlib import ExitStack, contextmanager

from tests.pipeline.project import wait_for

CONFIGURATION = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
AuthType=auth/none
CredType=cred/none
AuthInfo=cred_expire=5
SlurmUser={user}
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
JobAcctGatherType=jobacct_gather/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=1,batch_sched_delay=0
SlurmdParameters=config_overrides
KillWait=2
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
NodeName={host} NodeAddr=127.0.0.1 CPUs=2 State=UNKNOWN
PartitionName=main Nodes=ALL Default=YES State=UP
"""


def free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


@contextmanager
def running_slurm(folder):
    """Yields the variables that point Slurm's commands at it."""
    for name in ("state", "spool"):
        (folder / name).mkdir(parents=True)
    host = socket.gethostname().partition(".")[0]
    (folder / "slurm.conf").write_text(
        CONFIGURATION.format(host=host, ports=free_ports(2), user=getpass.getuser(), folder=folder)
    )
    variables = {"SLURM_CONF": str(folder / "slurm.conf")}

    def ask(*command):
        return subprocess.run(command, env=os.environ | variables, capture_output=True, text=True).stdout

    with (folder / "daemons.log").open("w") as log:
        daemons = [
            subprocess.Popen([name, "-D"], env=os.environ | variables, stdout=log, stderr=log)
            for name in ("slurmctld", "slurmd")
        ]
    try:
        wait_for(lambda: "idle\n" in ask("sinfo", "--noheader", "--format=%T"), 60)
        yield variables
    finally:
        ask("scancel", "--partition=main")
        try:
            wait_for(lambda: not ask("squeue", "--noheader"), 30)
        finally:
            for daemon in daemons:
                daemon.terminate()
                daemon.wait()
