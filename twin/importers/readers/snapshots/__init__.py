"""Reads what tools print of a port's counters and speed at one moment."""
