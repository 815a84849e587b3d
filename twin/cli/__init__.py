"""The `twin` command."""

from twin.cli.app import main

__all__ = ["main"]
