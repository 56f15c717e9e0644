"""`FederatedRound` takes a PCollection of clients on every runner."""

import apache_beam as beam
import pytest
from apache_beam.testing.util import assert_that, equal_to

from beam_pipelines import FederatedRound
from tests.rounds import programs
from tfbackend.beam_pipelines.launcher import Launcher


@pytest.mark.parametrize("runner", ["processes", "prism", "flink"])
def test_pairs_with_clients_that_fail(options):
    clients = [*((n, [n]) for n in range(50)), ("misfit", None), ("raises", [-1])]
    this_round = FederatedRound(programs.package(programs.running_total), max_failed_fraction=0.1)

    def build(pipeline):
        result = pipeline | beam.Create(clients) | this_round
        assert_that(result.state, equal_to([sum(range(50))]), label="state")
        assert_that(result.failures | beam.Keys(), equal_to(["misfit", "raises"]), label="failures")

    with Launcher(options) as launcher:
        launcher.run(build)
