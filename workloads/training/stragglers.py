"""GPUs that are slower than the rest for a whole run."""

import random
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray


def lasting_speeds(gpus: int, spread: float, seed: int) -> NDArray[np.float64]:
    """Each GPU's compute is longer by the size of a normal draw. The draw belongs to the GPU, so
    another layout or placement meets the same stragglers."""
    generator = random.Random(f"{seed}/stragglers")  # Python promises this sequence for good.
    sizes = [-NormalDist().inv_cdf((1 - generator.random()) / 2) for _ in range(gpus)]
    # Rounded, so that the last digit of this machine's log() cannot matter.
    speeds: NDArray[np.float64] = np.round(1 / (1 + spread * np.array(sizes)), 9)
    return speeds
