"""Fits a scenario to measurements of the real cluster."""
