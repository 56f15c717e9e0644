"""Federated rounds as Apache Beam pipelines: one round, a whole run, and the clients' store."""

from typing import TYPE_CHECKING

from tfbackend import namespaces

if TYPE_CHECKING:
    from tfbackend.beam_pipelines.federated_round import FederatedRound as FederatedRound
    from tfbackend.beam_pipelines.partition import partition as partition
    from tfbackend.data.options import DataOptions as DataOptions
    from tfbackend.runs.driver import run_rounds as run_rounds
    from tfbackend.runs.reader import load_run as load_run
    from tfbackend.scoring.evaluation.driver import evaluate as evaluate
    from tfbackend.scoring.predictions.driver import predict as predict

# Beam and TensorFlow take seconds to import, and reading a run needs neither.
namespaces.publish(
    __name__,
    lazy={
        "tfbackend.beam_pipelines.federated_round": "FederatedRound",
        "tfbackend.beam_pipelines.partition": "partition",
        "tfbackend.data.options": "DataOptions",
        "tfbackend.runs.driver": "run_rounds",
        "tfbackend.runs.reader": "load_run",
        "tfbackend.scoring.evaluation.driver": "evaluate",
        "tfbackend.scoring.predictions.driver": "predict",
    },
)
