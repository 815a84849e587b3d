"""Several scenarios, or one on several networks, side by side."""

from twin.study.compare.arguments import variants_among, variants_of
from twin.study.compare.study import compare

__all__ = ["compare", "variants_among", "variants_of"]
