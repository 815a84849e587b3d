"""Fits compute time, overlap and jitter to measured steps."""
