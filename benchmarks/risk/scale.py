"""The CPU time of `twin risk --local`: `python -m benchmarks.risk.scale GPUS [NETWORK [GROUPS]]`.

The job is Llama 3.1 405B at hybrid fidelity, on a cluster with a few dead links and switches.
"""

import resource
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from twin.scenario import load
from twin.study.batch.progress import StudyProgress
from twin.study.batch.runner import Hosting
from twin.study.risk import risk
from twin.study.risk.console import show_risk

NETWORKS: dict[str, dict[str, Any]] = {
    "mrc": {
        "fabric": {"nic": "connectx-8"},
        "dead": ["nic40/p[0-6]", "nic900/p2", "p1-t1-7", "p3-t0-2/p3-t1-[0-9]"],
    },
    "roce": {
        "fabric": {"kind": "rail", "nic": "connectx-7", "switch": "tomahawk-5", "planes": 2},
        "transport": {"kind": "roce", "bonded": True},
        "dead": ["nic40/p0", "nic900/p1", "p1-t1-7"],
    },
}


def main(gpus: str, network: str = "mrc", groups: str = "") -> None:
    keys = NETWORKS[network]
    job = {"model": "llama3-405b", "parallel": {"tp": 8, "pp": 16}, "steps": 1}
    scenario = load(
        {
            "fidelity": "hybrid",
            "fabric": keys["fabric"] | {"gpus": int(gpus), "gpus_per_node": 8},
            "transport": keys.get("transport", {}),
            "workload": job | {"global_batch": int(gpus) // 8},
            "faults": [{"kind": "down", "target": keys["dead"]}],
        }
    )
    progress = StudyProgress(lambda line: print(f"{time.process_time():.0f} CPU-s {line}"))
    with TemporaryDirectory() as folder:
        hosting = Hosting(Path(folder), True, None, progress)
        show_risk(risk(scenario, hosting, groups=int(groups) if groups else None))
    peak_gib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"{time.process_time():.0f} CPU-s, {peak_gib:.1f} GiB")


if __name__ == "__main__":
    main(*sys.argv[1:])
