"""Holds `twin risk` against simulating the failure of every element, on small clusters."""
