"""A joint search over fabrics and transports, for the designs that no other beats."""

from twin.study.search.designs import Limits
from twin.study.search.space import read_space
from twin.study.search.study import DESIGNS, Searched, search

__all__ = ["DESIGNS", "Limits", "Searched", "read_space", "search"]
