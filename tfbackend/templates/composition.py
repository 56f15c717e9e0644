"""Several measured processes as one: in a chain, or side by side."""

from __future__ import annotations

import collections
from collections.abc import Mapping
from typing import Any

from tfbackend.language import computation, type_checks, types, user_code
from tfbackend.templates import measured
from tfbackend.tracing import federated, operators

_Processes = Mapping[str, measured.MeasuredProcess]


@user_code.entry_point
def chain_measured_processes(measured_processes: _Processes) -> measured.MeasuredProcess:
    """A process that hands each one's result to the next, in the mapping's order.

    Each takes its state and one value. States and measurements are kept under the same keys.
    """
    initialize = _joint_initialize(measured_processes)
    first = next(iter(measured_processes.values()))

    @federated.federated_computation(initialize.type_signature.result, _input_type(first))
    def chained(state: Any, values: Any) -> measured.MeasuredProcessOutput:
        outputs = {}
        for name, process in measured_processes.items():
            outputs[name] = process.next(state[name], values)
            values = outputs[name].result
        return measured.MeasuredProcessOutput(
            operators.federated_zip(_each(outputs, "state")),
            values,
            operators.federated_zip(_each(outputs, "measurements")),
        )

    return measured.MeasuredProcess(initialize, chained)


@user_code.entry_point
def concatenate_measured_processes(measured_processes: _Processes) -> measured.MeasuredProcess:
    """A process that runs each on its own input.

    States, inputs, results and measurements are all kept under the mapping's keys.
    """
    initialize = _joint_initialize(measured_processes)
    inputs = collections.OrderedDict((k, _input_type(p)) for k, p in measured_processes.items())

    @federated.federated_computation(initialize.type_signature.result, inputs)
    def concatenated(state: Any, values: Any) -> measured.MeasuredProcessOutput:
        outputs = {
            name: process.next(state[name], values[name])
            for name, process in measured_processes.items()
        }
        return measured.MeasuredProcessOutput(
            operators.federated_zip(_each(outputs, "state")),
            _each(outputs, "result"),
            operators.federated_zip(_each(outputs, "measurements")),
        )

    return measured.MeasuredProcess(initialize, concatenated)


def _joint_initialize(processes: _Processes) -> computation.Computation:
    if not isinstance(processes, Mapping) or not processes:
        raise TypeError("Give the processes as a mapping from names, with at least one entry.")
    for name, process in processes.items():
        if not isinstance(process, measured.MeasuredProcess):
            raise TypeError(f"{name!r} is a {type(process).__name__}, not a MeasuredProcess.")
    return federated.federated_computation(
        lambda: operators.federated_zip(
            collections.OrderedDict((name, p.initialize()) for name, p in processes.items())
        )
    )


def _input_type(process: measured.MeasuredProcess) -> types.Type:
    parameters = process.next.type_signature.parameter
    if not isinstance(parameters, types.StructType) or len(parameters) != 2:
        raise type_checks.MismatchError(
            f"Each process must take its state and one value, not {types.brief(parameters)}."
        )
    return parameters[1]


def _each(outputs: Mapping[str, Any], field: str) -> collections.OrderedDict[str, Any]:
    return collections.OrderedDict((name, output[field]) for name, output in outputs.items())
