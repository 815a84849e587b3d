"""Measures speed and memory. Run `python -m benchmarks --help`; docs/performance.md has results."""
