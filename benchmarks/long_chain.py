"""How the time for a chain of steps grows with its length.

Ten times the steps should take at most fifteen times as long; if not, the exit status is 1.

    python benchmarks/long_chain.py [--steps 500]
"""

import argparse
import sys
import time

import numpy as np

import tfbackend as tff

FACTOR, ALLOWED_RATIO = 10, 15


def measure(steps: int) -> dict[str, float]:
    """Seconds for each phase. The first call compiles, loads and runs."""
    increment = tff.tf_computation(lambda n: n + 1, np.int32)
    start = time.perf_counter()

    @tff.federated_computation(tff.FederatedType(np.int32, tff.CLIENTS))
    def chain(values):
        for _ in range(steps):
            values = tff.federated_map(increment, values)
        return tff.federated_sum(values)

    traced = time.perf_counter()
    tff.framework.deserialize_computation(tff.framework.serialize_computation(chain))
    serialized = time.perf_counter()
    total = chain([1, 2])
    finished = time.perf_counter()
    if total != 2 * steps + 3:
        raise AssertionError(f"{steps} steps gave {total}.")
    return {
        "trace": traced - start,
        "proto round trip": serialized - traced,
        "compile and run": finished - serialized,
        "total": finished - start,
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=500, help="the length of the shorter chain")
    steps = parser.parse_args().steps
    measure(3)  # Pays for imports and TensorFlow's start.
    short, long = measure(steps), measure(steps * FACTOR)
    print(f"{'seconds':18}{steps:>9}{steps * FACTOR:>9}{'ratio':>9}")
    for phase in short:
        ratio = long[phase] / short[phase]
        print(f"{phase:18}{short[phase]:9.2f}{long[phase]:9.2f}{ratio:9.1f}")
    return int(long["total"] > ALLOWED_RATIO * short["total"])


if __name__ == "__main__":
    sys.exit(main())
