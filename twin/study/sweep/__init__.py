"""One scenario over a grid of settings, or over the ranges of its assumptions, and over seeds."""

from twin.study.sweep.assumptions import sweep_assumptions
from twin.study.sweep.grid import read_axes
from twin.study.sweep.study import sweep

__all__ = ["read_axes", "sweep", "sweep_assumptions"]
