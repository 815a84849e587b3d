"""Runs a scenario: the shards, and the driver that steps them."""
