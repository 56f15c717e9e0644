"""Compiling a round to a form that a MapReduce system can run, and back."""

# ruff: noqa: E501  (a re-export spells its name twice)

from tfbackend import namespaces
from tfbackend.mapreduce.form_computations import (
    get_computation_for_broadcast_form as get_computation_for_broadcast_form,
    get_computation_for_distribute_aggregate_form as get_computation_for_distribute_aggregate_form,
    get_computation_for_map_reduce_form as get_computation_for_map_reduce_form,
)
from tfbackend.mapreduce.forms import (
    BroadcastForm as BroadcastForm,
    DistributeAggregateForm as DistributeAggregateForm,
    MapReduceForm as MapReduceForm,
)
from tfbackend.mapreduce.local_graphs import (
    consolidate_and_extract_local_processing as consolidate_and_extract_local_processing,
    get_state_initialization_computation as get_state_initialization_computation,
    parse_tff_to_tf as parse_tff_to_tf,
)
from tfbackend.mapreduce.to_distribute_aggregate_form import (
    get_distribute_aggregate_form_for_computation as get_distribute_aggregate_form_for_computation,
)
from tfbackend.mapreduce.to_map_reduce_form import (
    check_computation_compatible_with_map_reduce_form as check_computation_compatible_with_map_reduce_form,
    get_broadcast_form_for_computation as get_broadcast_form_for_computation,
    get_map_reduce_form_for_computation as get_map_reduce_form_for_computation,
)
from tfbackend.tracing.operators import federated_secure_modular_sum as federated_secure_modular_sum

namespaces.publish(__name__)
