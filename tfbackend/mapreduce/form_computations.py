"""From a form back to the federated computation that it stands for."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tfbackend.language import containers, leaves, types
from tfbackend.language.computation import Computation
from tfbackend.language.placements import CLIENTS, SERVER
from tfbackend.mapreduce import form_checks, forms
from tfbackend.tracing import operators
from tfbackend.tracing.federated import federated_computation


def get_computation_for_broadcast_form(bf: forms.BroadcastForm) -> Computation:
    """The computation `<S@SERVER,{D}@CLIENTS> -> {R}@CLIENTS` that a `BroadcastForm` describes."""
    _check_form(bf, forms.BroadcastForm)
    _, data = form_checks.parameters("client_processing", bf.client_processing.type_signature, 2)
    server_data = bf.compute_server_context.type_signature.parameter
    parameter = types.StructType(
        [
            (bf.server_data_label, types.FederatedType(server_data, SERVER)),
            (bf.client_data_label, types.FederatedType(data, CLIENTS)),
        ]
    )

    def broadcast_and_process(argument: Any) -> Any:
        context = operators.federated_map(bf.compute_server_context, argument[0])
        received = operators.federated_broadcast(context)
        return operators.federated_map(bf.client_processing, (received, argument[1]))

    return federated_computation(broadcast_and_process, parameter)


def get_computation_for_map_reduce_form(mrf: forms.MapReduceForm) -> Computation:
    """The round that a `MapReduceForm` describes."""
    _check_form(mrf, forms.MapReduceForm)

    def map_reduce_round(argument: Any) -> Any:
        state, data = argument
        message = operators.federated_broadcast(operators.federated_map(mrf.prepare, state))
        uploads = operators.federated_map(mrf.work, (data, message))
        totals = (
            operators.federated_aggregate(
                uploads[0], mrf.zero(), mrf.accumulate, mrf.merge, mrf.report
            ),
            _secure(operators.federated_secure_sum_bitwidth, uploads[1], mrf.secure_sum_bitwidth),
            _secure(operators.federated_secure_sum, uploads[2], mrf.secure_sum_max_input),
            _secure(
                operators.federated_secure_modular_sum, uploads[3], mrf.secure_modular_sum_modulus
            ),
        )
        updated = operators.federated_map(mrf.update, (state, totals))
        return _as_declared(mrf.type_signature.result, [updated[0], updated[1]])

    return federated_computation(map_reduce_round, mrf.type_signature.parameter)


def get_computation_for_distribute_aggregate_form(
    daf: forms.DistributeAggregateForm,
) -> Computation:
    """The round that a `DistributeAggregateForm` describes."""
    _check_form(daf, forms.DistributeAggregateForm)

    def distribute_aggregate_round(argument: Any) -> Any:
        state, data = argument
        sent, kept = daf.server_prepare(state)
        uploads = daf.client_work(data, daf.server_to_client_broadcast(sent))
        result = daf.server_result(kept, daf.client_to_server_aggregation(kept, uploads))
        return _as_declared(daf.type_signature.result, [result[0], result[1]])

    return federated_computation(distribute_aggregate_round, daf.type_signature.parameter)


def _check_form(form: object, expected: type) -> None:
    if not isinstance(form, expected):
        raise TypeError(f"Expected a {expected.__name__}, found a {type(form).__name__}.")


def _secure(secure_sum: Callable[[Any, Any], Any], values: Any, parameter: Computation) -> Any:
    """A round without secure sums stays one that any context can run."""
    member = values.type_signature.member
    if leaves.leaf_types(member):
        return secure_sum(values, parameter())
    return operators.federated_value(leaves.pack_value([], member), SERVER)


def _as_declared(result_type: types.Type, values: Sequence[Any]) -> Any:
    """The values under the names, and in the Python container, of the round's result."""
    if not isinstance(result_type, types.StructType) or len(result_type) != len(values):
        return tuple(values)
    fields = [(name, value) for (name, _), value in zip(result_type.items(), values, strict=True)]
    return containers.build(result_type.python_container, fields)
