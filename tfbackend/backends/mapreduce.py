"""Compiling a round to a form that a MapReduce system can run, and back."""

from typing import TYPE_CHECKING

from tfbackend import namespaces
from tfbackend.mapreduce.form_computations import (
    get_computation_for_broadcast_form,
    get_computation_for_distribute_aggregate_form,
    get_computation_for_map_reduce_form,
)
from tfbackend.mapreduce.forms import BroadcastForm, DistributeAggregateForm, MapReduceForm
from tfbackend.mapreduce.local_graphs import (
    consolidate_and_extract_local_processing,
    get_state_initialization_computation,
    parse_tff_to_tf,
)
from tfbackend.mapreduce.to_distribute_aggregate_form import (
    get_distribute_aggregate_form_for_computation,
)
from tfbackend.mapreduce.to_map_reduce_form import (
    check_computation_compatible_with_map_reduce_form,
    get_broadcast_form_for_computation,
    get_map_reduce_form_for_computation,
)
from tfbackend.tracing.operators import federated_secure_modular_sum

__all__ = [
    "BroadcastForm",
    "DistributeAggregateForm",
    "MapReduceForm",
    "check_computation_compatible_with_map_reduce_form",
    "consolidate_and_extract_local_processing",
    "federated_secure_modular_sum",
    "get_broadcast_form_for_computation",
    "get_computation_for_broadcast_form",
    "get_computation_for_distribute_aggregate_form",
    "get_computation_for_map_reduce_form",
    "get_distribute_aggregate_form_for_computation",
    "get_map_reduce_form_for_computation",
    "get_state_initialization_computation",
    "parse_tff_to_tf",
]

if not TYPE_CHECKING:
    __getattr__ = namespaces.missing_name(__name__)
