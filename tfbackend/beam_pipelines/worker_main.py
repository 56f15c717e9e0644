"""A worker process of the embedded runner: Beam's own, kept off the launcher's terminal."""

import logging
import signal
import sys

from tfbackend import native_logs


def main() -> None:
    native_logs.quieten()
    # Without its cloud extras Beam logs as it loads, and Python would then print every later line.
    # The launcher still gets them, through Beam's own handler.
    logging.getLogger().addHandler(logging.NullHandler())
    # Ctrl-C reaches the whole process group, and the launcher ends its workers itself.
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    from apache_beam.runners.worker import sdk_worker_main

    sdk_worker_main.main(sys.argv)


if __name__ == "__main__":
    main()
