"""Fits NCCL's keys to the times of nccl-tests."""
