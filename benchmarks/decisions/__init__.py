"""Triage and what-if, against simulating the whole period."""
