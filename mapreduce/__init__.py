"""Compiling a round to a form or a package, and checking, describing and exporting it."""

# ruff: noqa: E501  (a re-export spells its name twice)

from typing import TYPE_CHECKING

from tfbackend import namespaces
from tfbackend.backends.mapreduce import (
    BroadcastForm as BroadcastForm,
    DistributeAggregateForm as DistributeAggregateForm,
    MapReduceForm as MapReduceForm,
    check_computation_compatible_with_map_reduce_form as check_computation_compatible_with_map_reduce_form,
    consolidate_and_extract_local_processing as consolidate_and_extract_local_processing,
    federated_secure_modular_sum as federated_secure_modular_sum,
    get_broadcast_form_for_computation as get_broadcast_form_for_computation,
    get_computation_for_broadcast_form as get_computation_for_broadcast_form,
    get_computation_for_distribute_aggregate_form as get_computation_for_distribute_aggregate_form,
    get_computation_for_map_reduce_form as get_computation_for_map_reduce_form,
    get_distribute_aggregate_form_for_computation as get_distribute_aggregate_form_for_computation,
    get_map_reduce_form_for_computation as get_map_reduce_form_for_computation,
    get_state_initialization_computation as get_state_initialization_computation,
    parse_tff_to_tf as parse_tff_to_tf,
)
from tfbackend.mapreduce.package import Package as Package

if TYPE_CHECKING:
    from tfbackend.tools.describe import describe as describe
    from tfbackend.tools.export import export_saved_model as export_saved_model
    from tfbackend.verify.verify import verify as verify

# These read stores and runs, which takes Arrow and Beam.
namespaces.publish(
    __name__,
    lazy={
        "tfbackend.tools.describe": "describe",
        "tfbackend.tools.export": "export_saved_model",
        "tfbackend.verify.verify": "verify",
    },
)
