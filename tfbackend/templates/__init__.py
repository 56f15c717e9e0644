"""Processes: computations that carry a state from round to round."""

from typing import TYPE_CHECKING

from tfbackend import namespaces
from tfbackend.templates.aggregation import AggregationProcess
from tfbackend.templates.composition import chain_measured_processes, concatenate_measured_processes
from tfbackend.templates.estimation import EstimationProcess
from tfbackend.templates.iterative import IterativeProcess
from tfbackend.templates.measured import MeasuredProcess, MeasuredProcessOutput

__all__ = [
    "AggregationProcess",
    "EstimationProcess",
    "IterativeProcess",
    "MeasuredProcess",
    "MeasuredProcessOutput",
    "chain_measured_processes",
    "concatenate_measured_processes",
]

if not TYPE_CHECKING:
    __getattr__ = namespaces.missing_name(__name__)
