"""Running scenarios, and judging what came of them."""
