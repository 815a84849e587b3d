"""Captured packets as bytes on the wire, in a file that Wireshark reads."""

from pathlib import Path

DISSECTOR = Path(__file__).absolute().with_name("mrc.lua")
