"""Several scenarios, or one on several networks, side by side."""

from twin.study.compare.contenders import contenders
from twin.study.compare.study import Compared, compare

__all__ = ["Compared", "compare", "contenders"]
