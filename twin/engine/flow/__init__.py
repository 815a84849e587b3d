"""The flow model: collectives as fluid streams that share NICs, NVLinks and uplinks."""
