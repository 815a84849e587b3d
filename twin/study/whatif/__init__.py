"""Go or no-go for reboots and drains on the cluster as it is today, and a plan in waves."""

from twin.study.whatif.answer import PLAN, WhatIf
from twin.study.whatif.study import whatif

__all__ = ["PLAN", "WhatIf", "whatif"]
