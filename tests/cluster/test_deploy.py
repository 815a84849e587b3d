"""The files in deploy/, without Kubernetes or Slurm: `srun` and `scontrol` are mocks."""

import os
import shlex
import signal
import sys
from importlib.metadata import requires, version
from pathlib import Path

import typer
import yaml
from packaging.requirements import Requirement

from tests.actors.processes import eventually
from tests.cluster.hosts import DISK, require_namespaces
from tests.cluster.nodes import PATIENCE_S, some_hosts
from tests.needs import ROOT
from tests.telemetry.made_up import rows, summary_in
from twin.cli.app import app

MOCKS = {
    "scontrol": '[ "$*" = "show hostnames node[1-2]" ] && printf "node1\\nnode2\\n"',
    "srun": f"""
echo "$*" >>{DISK}/steps
while [ "${{1#--}}" != "$1" ]; do shift; done
exec "$@" --object-store-memory={2**27} --num-cpus=1
""",
}


def test_the_rayjob_fits_this_version_of_the_twin():
    job = yaml.safe_load((ROOT / "deploy/rayjob.yaml").read_text())["spec"]
    program, verb, *words = shlex.split(job["entrypoint"])
    flags = typer.main.get_command(app).commands[verb].make_context(verb, words).params
    assert (program, flags["ray"]) == ("twin", "auto")
    (wheel,) = yaml.safe_load(job["runtimeEnvYAML"])["pip"]
    assert Path(wheel).name == f"mrc_twin-{version('mrc-twin')}-py3-none-any.whl"

    cluster = job["rayClusterSpec"]
    (ray,) = (each for each in map(Requirement, requires("mrc-twin")) if each.name == "ray")
    assert cluster["rayVersion"] in ray.specifier
    for group in (cluster["headGroupSpec"], *cluster["workerGroupSpecs"]):
        (container,) = group["template"]["spec"]["containers"]
        assert container["image"] == f"rayproject/ray:{cluster['rayVersion']}-py311"
        assert Path(wheel).is_relative_to(container["volumeMounts"][0]["mountPath"])


def test_the_slurm_script_runs_on_every_node_and_passes_on_the_time_limit(tmp_path):
    require_namespaces()
    with some_hosts(tmp_path, 1) as (host,):
        host.run("ip", "address", "add", "10.77.0.2/24", "dev", "eth0")
        (mocks := host.folder / "bin").mkdir()
        for name, script in MOCKS.items():
            (mocks / name).write_text(f"#!/bin/sh\n{script}\n")
            (mocks / name).chmod(0o755)
        variables = [f"PATH={DISK}/bin:{Path(sys.executable).parent}:{os.environ['PATH']}"]
        variables += ["SLURMD_NODENAME=node1", "SLURM_JOB_NODELIST=node[1-2]"]
        variables += ["SLURM_JOB_NUM_NODES=2"]
        command = (ROOT / "deploy/twin.sbatch", "run", "tiny.yaml", "--forever", "--out", "a b")
        with (log := host.folder / "slurm.out").open("w") as file:
            job = host.start(
                "env", f"--chdir={DISK}/home", *variables, *command, stdout=file, stderr=file
            )
        steps = host.folder / "home/a b/steps.csv"
        eventually(lambda: job.poll() is not None or (steps.exists() and rows(steps)), PATIENCE_S)
        assert job.poll() is None, log.read_text()
        sockets = host.run("ss", "--no-header", "--listening", "--tcp", "--numeric", "--processes")
        for address in ("10.77.0.1:", "10.77.0.2:"):
            assert any(address in line and "ray::" in line for line in sockets.splitlines())

        (script,) = Path(f"/proc/{job.pid}/task/{job.pid}/children").read_text().split()
        os.kill(int(script), signal.SIGTERM)
        assert job.wait(PATIENCE_S) == 130
        assert summary_in(steps.parent)["status"] == "interrupted"
        started = (host.folder / "steps").read_text().splitlines()
        assert sorted(line.split()[2] for line in started) == [
            "--nodelist=node1",
            "--nodelist=node2",
        ]
        assert eventually(lambda: "raylet" not in host.run("ss", "-Hltnp"), 60)
