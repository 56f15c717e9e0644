"""Processes: computations that carry a state from round to round."""

from tfbackend import namespaces
from tfbackend.templates.aggregation import AggregationProcess as AggregationProcess
from tfbackend.templates.composition import (
    chain_measured_processes as chain_measured_processes,
    concatenate_measured_processes as concatenate_measured_processes,
)
from tfbackend.templates.estimation import EstimationProcess as EstimationProcess
from tfbackend.templates.iterative import IterativeProcess as IterativeProcess
from tfbackend.templates.measured import (
    MeasuredProcess as MeasuredProcess,
    MeasuredProcessOutput as MeasuredProcessOutput,
)

namespaces.publish(__name__)
