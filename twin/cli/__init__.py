"""The `twin` command."""

import signal
import sys


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        from twin.cli.app import run_command

        run_command()
    except KeyboardInterrupt:  # It came while the commands were still loading.
        sys.exit(128 + signal.SIGINT)
