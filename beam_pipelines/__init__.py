"""Federated rounds as Apache Beam pipelines: one round, a whole run, and the clients' store."""

from typing import TYPE_CHECKING

from tfbackend import namespaces

__all__ = ["DataOptions", "FederatedRound", "load_run", "partition", "run_rounds"]

if TYPE_CHECKING:
    from tfbackend.beam_pipelines.federated_round import FederatedRound
    from tfbackend.beam_pipelines.partition import partition
    from tfbackend.data.options import DataOptions
    from tfbackend.runs.driver import run_rounds
    from tfbackend.runs.reader import load_run
else:
    # Beam and TensorFlow take seconds to import, and reading a run's log needs neither.
    __getattr__ = namespaces.lazy_names(
        __name__,
        namespaces.exports(
            {
                "tfbackend.runs.driver": "run_rounds",
                "tfbackend.beam_pipelines.federated_round": "FederatedRound",
                "tfbackend.beam_pipelines.partition": "partition",
                "tfbackend.runs.reader": "load_run",
                "tfbackend.data.options": "DataOptions",
            }
        ),
    )
