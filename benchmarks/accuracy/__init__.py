"""Hybrid against packet, on scenarios drawn from seeds."""
