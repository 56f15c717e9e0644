"""Runs every speed benchmark, each in a new process: `python -m benchmarks [--peers]`.

Arguments go to `benchmarks.rounds`. Run it while the machine does nothing else.
"""

import statistics
import subprocess
import sys
import time


def help_seconds():
    start = time.perf_counter()
    command = [sys.executable, "-m", "tfbackend", "run", "--help"]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start


def main():
    print(f"tfbackend run --help: {statistics.median(help_seconds() for _ in range(5)):.2f} s")
    statuses = []
    others = ("long_chain", "start_up", "runs", "client_state", "memory", "data", "predict")
    for name, *arguments in (["rounds", *sys.argv[1:]], *([name] for name in others)):
        print(f"\n== {name}", flush=True)
        statuses.append(subprocess.call([sys.executable, "-m", f"benchmarks.{name}", *arguments]))
    return int(any(statuses))


if __name__ == "__main__":
    sys.exit(main())
