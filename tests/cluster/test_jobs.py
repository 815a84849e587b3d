"""Ray Jobs on a cluster like KubeRay's: a head with no CPUs, an autoscaler, and no twin.

The autoscaler is Ray's own, with the provider that starts its nodes on the head's machine. The Ray
is the one in the folder that TWIN_TEST_RAY names, which .ci/run fills with the oldest allowed:

    pip install --target FOLDER 'ray[default]==VERSION'
"""

import json
import os
import re
import subprocess
import sys
import sysconfig
from importlib.metadata import distribution, distributions, version
from pathlib import Path

import pytest

from actors.confinement import CONFINED
from tests import needs
from tests.actors.processes import eventually
from tests.cluster.hosts import DISK, require_namespaces
from tests.cluster.nodes import PATIENCE_S, RAY, Run, actors_on, some_hosts, start_node
from tests.telemetry.made_up import rows, summary_in

HEAD_ID = "f" * 51 + "00000"
"""The provider knows the head by this id."""
AUTOSCALING = {
    "cluster_name": "jobs",
    "max_workers": 1,
    "provider": {
        "type": "fake_multinode",
        "use_node_id_as_ip": True,
        "disable_node_updaters": True,
        "disable_launch_config_check": True,
    },
    "head_node_type": "ray.head.default",
    "available_node_types": {
        "ray.head.default": {"resources": {"CPU": 0}, "node_config": {}, "max_workers": 0},
        "worker": {
            "resources": {"CPU": 2, "object_store_memory": 2**27},
            "node_config": {},
            "min_workers": 0,
            "max_workers": 1,
        },
    },
    "upscaling_speed": 1.0,
    "idle_timeout_minutes": 60,
    "auth": {},
    "docker": {},
    "file_mounts": {},
    "cluster_synced_files": [],
    "file_mounts_sync_continuously": False,
    "rsync_exclude": [],
    "rsync_filter": [],
    **{
        f"{name}_commands": [] for name in ("initialization", "setup", "head_setup", "worker_setup")
    },
    "head_start_ray_commands": [],
    "worker_start_ray_commands": [],
}


@pytest.fixture(scope="module")
def other_ray():
    folder = os.environ.get("TWIN_TEST_RAY") or needs.missing("TWIN_TEST_RAY names no Ray")
    return Path(folder).absolute()


@pytest.fixture(scope="module")
def its_version(other_ray):
    return next(iter(distributions(name="ray", path=[str(other_ray)]))).version


@pytest.fixture(scope="module")
def host(tmp_path_factory, other_ray):
    require_namespaces()
    with some_hosts(tmp_path_factory.mktemp("jobs"), 1) as hosts:
        yield hosts[0]


@pytest.fixture(scope="module")
def bare_python(host, other_ray):
    """A Python with that Ray and the twin's other dependencies, since the host has no index."""
    packages = Path(sysconfig.get_path("purelib"))
    own = (packages / file.parts[0] for file in distribution("mrc-twin").files)
    others = {*packages.iterdir()} - {*own, *packages.glob("ray*"), *packages.glob("pip*")}
    (libraries := host.folder / "libraries").mkdir()
    for name, path in {path.name: path for path in (*others, *other_ray.iterdir())}.items():
        (libraries / name).symlink_to(path)
    python = Path(sys.base_prefix, "bin", f"python3.{sys.version_info.minor}")
    site = host.run(python, "-c", "import site; print(site.getsitepackages()[0])").strip()
    host.run("mount", "--bind", DISK / "libraries", site)
    return "env", "--unset=PYTHONPATH", "PIP_NO_INDEX=1", python


@pytest.fixture(scope="module")
def address(host, bare_python):
    (host.folder / "autoscaling.json").write_text(json.dumps(AUTOSCALING))
    settings = ["RAY_FAKE_CLUSTER=1", "AUTOSCALER_UPDATE_INTERVAL_S=1"]
    settings += [f"RAY_OVERRIDE_NODE_ID_FOR_TESTING={HEAD_ID}", f"RAY_CLOUD_INSTANCE_ID={HEAD_ID}"]
    flags = ("--head", "--num-cpus=0", f"--autoscaling-config={DISK}/autoscaling.json")
    start_node(host, *flags, python=("env", *settings, *bare_python))()
    return f"{host.address}:6379"


def node_id_of(host, pid):
    variables = host.run("cat", f"/proc/{pid}/environ")
    return re.search(r"RAY_OVERRIDE_NODE_ID_FOR_TESTING=(\w+)", variables)[1]


def test_a_job_brings_the_twin_grows_the_cluster_and_keeps_its_steps_when_stopped(
    host, bare_python, address
):
    def job(verb, *words):
        command = *bare_python, *RAY, "job", verb, "--address=http://127.0.0.1:8265", *words
        return host.run("env", "--chdir=/", *command)

    assert host.start("env", "--chdir=/", *bare_python, "-c", "import twin.cli").wait() == 1
    build = ["-m", "hatchling", "build", "--target=wheel", "--directory", host.folder / "job"]
    subprocess.run([sys.executable, *build], cwd=needs.ROOT, check=True, capture_output=True)
    (wheel,) = (host.folder / "job").glob("*.whl")
    (host.folder / "job" / "study.yaml").write_text((host.folder / "home/tiny.yaml").read_text())
    environment = {"pip": [f"${{RAY_RUNTIME_ENV_CREATE_WORKING_DIR}}/{wheel.name}"]}
    flags = (f"--working-dir={DISK}/job", "--runtime-env-json", json.dumps(environment))
    command = ("twin", "run", "study.yaml", "--ray", "auto", "--out", DISK / "out", "--forever")
    job("submit", "--no-wait", "--submission-id=night", *flags, "--", *command)

    out, logs = host.folder / "out", host.folder / "tmp/ray"

    def has_steps():
        return (out / "steps.csv").exists() and len(rows(out / "steps.csv")) >= 3

    for _ in range(PATIENCE_S // 15):
        if eventually(has_steps):
            break
        assert "failed" not in (status := job("status", "night")), status
    nodes = [node_id_of(host, pid) for pid in actors_on(host)]
    assert len(nodes) == 2
    assert HEAD_ID not in nodes
    finished = rows(out / "steps.csv")
    job("stop", "night")

    summary, steps = summary_in(out), rows(out / "steps.csv")
    assert (summary["status"], summary["steps"]["count"]) == ("interrupted", len(steps))
    assert steps[: len(finished)] == finished
    alone = Run(host, "alone", "--local")
    alone.summary()
    assert steps[:3] == alone.steps()[:3]
    (log,) = logs.glob("session_2*/logs/job-driver-night.log")
    assert re.search(r"Waiting up to \d+ s for the Ray cluster to give 2 CPUs", log.read_text())
    assert eventually(lambda: not actors_on(host))


def test_a_node_without_the_twin_is_named(host, other_ray, address):
    path = f"PYTHONPATH={needs.ROOT}:{other_ray}"
    sweep = ("sweep", DISK / "home/tiny.yaml", "--vary=workload.steps=1,2", "--out", DISK / "sweep")
    process = host.start("env", path, sys.executable, "-m", "twin", *sweep, "--ray", address)
    errors = process.communicate(timeout=PATIENCE_S)[1]
    assert process.returncode == 2
    assert f"mrc-twin is not installed on the Ray node at {host.address}" in errors


def test_another_ray_than_the_clusters_says_what_to_install(host, address, its_version):
    if its_version == version("ray"):
        pytest.skip("TWIN_TEST_RAY has the installed version")
    code, errors = Run(host, "mismatch", "--ray", address).failure()
    assert code == 2
    assert errors.endswith(f"pip install 'ray=={its_version}'\n")


def test_a_ray_that_is_not_known_to_stay_on_loopback_is_not_embedded(host, other_ray, its_version):
    if its_version.startswith(CONFINED):
        pytest.skip("TWIN_TEST_RAY can be embedded")
    command = ("-m", "twin", "run", DISK / "home/tiny.yaml", "--out", DISK / "private")
    process = host.start("env", f"PYTHONPATH={needs.ROOT}:{other_ray}", sys.executable, *command)
    errors = process.communicate(timeout=PATIENCE_S)[1]
    assert process.returncode == 2
    assert f"cannot keep a private Ray {its_version} from contacting other hosts" in errors
    assert not (host.folder / "private").exists()
