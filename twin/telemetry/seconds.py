"""Simulated picoseconds, as the seconds that results are given in."""

PS_PER_S = 10**12


def seconds(time_ps: int) -> float:
    return time_ps / PS_PER_S


def exact_seconds(time_ps: int) -> str:
    """Twelve decimals, all of them right. A float drops picoseconds after about two hours."""
    return f"{time_ps // PS_PER_S}.{time_ps % PS_PER_S:012d}"
