"""A seeded fault fuzzer: `python -m tests.fuzz FIRST COUNT`."""
