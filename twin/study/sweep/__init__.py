"""One scenario over a grid of settings and over seeds."""

from twin.study.sweep.grid import read_axes
from twin.study.sweep.study import Swept, sweep

__all__ = ["Swept", "read_axes", "sweep"]
