"""Federated rounds as Apache Beam pipelines: one round, a whole run, and the clients' store."""

from tfbackend.beam_pipelines.driver import run_rounds
from tfbackend.beam_pipelines.federated_round import FederatedRound
from tfbackend.beam_pipelines.partition import partition
from tfbackend.beam_pipelines.runs import load_run
from tfbackend.data.options import DataOptions

__all__ = ["DataOptions", "FederatedRound", "load_run", "partition", "run_rounds"]
