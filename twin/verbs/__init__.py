"""A verbs-style API to a simulated cluster, in one process, for trying a pattern of your own."""

from twin.verbs.cluster import Cluster
from twin.verbs.nic import Nic
from twin.verbs.qp import Qp
from twin.verbs.region import Region
from twin.verbs.results import Completion, Ev
from twin.verbs.times import Time

__all__ = ["Cluster", "Completion", "Ev", "Nic", "Qp", "Region", "Time"]
