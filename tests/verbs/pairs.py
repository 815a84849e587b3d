"""Two connected NICs, with random bytes on one and room for them on the other."""

from dataclasses import dataclass

import numpy as np

from twin import verbs


def cluster_of(gpus=16, fabric=(), qps_per_nic=64, **top):
    return verbs.Cluster({"fabric": {"gpus": gpus, **dict(fabric)}, **top}, qps_per_nic=qps_per_nic)


def noise(size_bytes, seed=0):
    return np.random.default_rng(seed).integers(1, 256, size_bytes, np.uint8)


@dataclass
class Pair:
    cluster: verbs.Cluster
    left: verbs.Nic
    right: verbs.Nic
    outbound: verbs.Qp
    inbound: verbs.Qp
    source: verbs.Region
    target: verbs.Region

    def write(self, **request):
        self.outbound.post_write(self.source, self.target, **request)

    @property
    def has_landed(self):
        return np.array_equal(self.source.array, self.target.array)


def pair_in(cluster, size_bytes=100_000, nics=(0, 9)):
    left, right = map(cluster.open, nics)
    regions = left.register(noise(size_bytes)), right.register(np.zeros(size_bytes, np.uint8))
    return Pair(cluster, left, right, *left.connect(right), *regions)


def pair(size_bytes=100_000, **settings):
    return pair_in(cluster_of(**settings), size_bytes)


def outline(completions):
    return [(done.kind, done.wr_id, done.error) for done in completions]
