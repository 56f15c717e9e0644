"""Compiling a round to a form or a package, and checking, describing and exporting it."""

from typing import TYPE_CHECKING

from tfbackend import namespaces
from tfbackend.backends.mapreduce import (
    BroadcastForm,
    DistributeAggregateForm,
    MapReduceForm,
    check_computation_compatible_with_map_reduce_form,
    consolidate_and_extract_local_processing,
    federated_secure_modular_sum,
    get_broadcast_form_for_computation,
    get_computation_for_broadcast_form,
    get_computation_for_distribute_aggregate_form,
    get_computation_for_map_reduce_form,
    get_distribute_aggregate_form_for_computation,
    get_map_reduce_form_for_computation,
    get_state_initialization_computation,
    parse_tff_to_tf,
)
from tfbackend.mapreduce.package import Package

if TYPE_CHECKING:
    from tfbackend.tools.describe import describe
    from tfbackend.tools.export import export_saved_model
    from tfbackend.verify.verify import verify

__all__ = [
    "BroadcastForm",
    "DistributeAggregateForm",
    "MapReduceForm",
    "Package",
    "check_computation_compatible_with_map_reduce_form",
    "consolidate_and_extract_local_processing",
    "describe",
    "export_saved_model",
    "federated_secure_modular_sum",
    "get_broadcast_form_for_computation",
    "get_computation_for_broadcast_form",
    "get_computation_for_distribute_aggregate_form",
    "get_computation_for_map_reduce_form",
    "get_distribute_aggregate_form_for_computation",
    "get_map_reduce_form_for_computation",
    "get_state_initialization_computation",
    "parse_tff_to_tf",
    "verify",
]

if not TYPE_CHECKING:
    # These read stores and runs, which takes Arrow and Beam.
    __getattr__ = namespaces.lazy_names(
        __name__,
        namespaces.exports(
            {
                "tfbackend.tools.describe": "describe",
                "tfbackend.tools.export": "export_saved_model",
                "tfbackend.verify.verify": "verify",
            }
        ),
    )
