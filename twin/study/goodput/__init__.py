"""Goodput against cluster size, for each transport, at given failure rates."""

from twin.study.goodput.rates import load_rates
from twin.study.goodput.study import Question, goodput

__all__ = ["Question", "goodput", "load_rates"]
