"""The page to forward: one layout, and the figures that studies fill it with."""
