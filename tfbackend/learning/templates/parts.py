"""The three kinds of process that, with an aggregator, make up a learning algorithm."""

import abc
from collections.abc import Callable
from typing import Any, NamedTuple

from tfbackend.language import leaves, type_checks, types
from tfbackend.language.computation import Computation
from tfbackend.language.placements import CLIENTS, SERVER, PlacementLiteral
from tfbackend.learning import signatures
from tfbackend.templates.measured import MeasuredProcess, MeasuredProcessOutput
from tfbackend.tracing import operators
from tfbackend.tracing.federated import federated_computation


class ClientResult(NamedTuple):
    """What a client hands to the aggregator."""

    update: Any
    update_weight: Any


class DistributionProcess(MeasuredProcess):
    """Takes a value to the clients: `next(state, value@SERVER)` has a result at CLIENTS."""

    def __init__(self, initialize_fn: Computation, next_fn: Computation) -> None:
        super().__init__(initialize_fn, next_fn)
        _check_placements(self, {"value": SERVER}, CLIENTS)


class _TunableProcess(MeasuredProcess, abc.ABC):
    def __init__(
        self,
        initialize_fn: Computation,
        next_fn: Computation,
        *,
        get_hparams_fn: Computation | None = None,
        set_hparams_fn: Computation | None = None,
    ) -> None:
        super().__init__(initialize_fn, next_fn)
        state_type = signatures.member_at(SERVER, self.state_type, "The state")
        self._get_hparams, self._set_hparams = signatures.hparams_accessors(
            state_type, get_hparams_fn, set_hparams_fn
        )
        self._check_next()

    @abc.abstractmethod
    def _check_next(self) -> None:
        """Raises TypeError unless `next` has this kind of part's signature."""

    @property
    def get_hparams(self) -> Computation:
        """Reads the hyperparameters out of an unplaced state."""
        return self._get_hparams

    @property
    def set_hparams(self) -> Computation:
        """Returns an unplaced state with other hyperparameters."""
        return self._set_hparams


class ClientWorkProcess(_TunableProcess):
    """Client work: `next(state, weights@CLIENTS, data@CLIENTS)` has a `ClientResult` there."""

    def _check_next(self) -> None:
        (_, data), result = _check_placements(self, {"weights": CLIENTS, "data": CLIENTS}, CLIENTS)
        if not all(isinstance(leaf, types.SequenceType) for leaf in leaves.leaf_types(data)):
            raise TypeError(
                "A client's data must be a sequence or a structure of sequences; "
                f"got {types.brief(data)}."
            )
        if not signatures.has_fields(result, ClientResult._fields):
            raise TypeError(
                "The result of client work must be `ClientResult(update, update_weight)`; "
                f"got {types.brief(result)}."
            )


class FinalizerProcess(_TunableProcess):
    """The server's step: `next(state, weights@SERVER, update@SERVER)` has the new weights."""

    def _check_next(self) -> None:
        (weights, _), result = _check_placements(
            self, {"weights": SERVER, "update": SERVER}, SERVER
        )
        type_checks.check_assignable(weights, result, "The weights that a finalizer returns")


def build_broadcast_process(value_type: Any) -> DistributionProcess:
    """Returns the distributor that sends a value as it is."""
    value_type = types.to_type(value_type)
    if types.has_placement(value_type):
        raise TypeError(f"`value_type` must have no placement; got {types.brief(value_type)}.")
    initialize = federated_computation(nothing_at_server)

    @federated_computation(
        initialize.type_signature.result, types.FederatedType(value_type, SERVER)
    )
    def next_fn(state: Any, value: Any) -> MeasuredProcessOutput:
        return MeasuredProcessOutput(
            state, operators.federated_broadcast(value), nothing_at_server()
        )

    return DistributionProcess(initialize, next_fn)


def build_client_work(
    start: Callable[[], Any],
    step: Callable[[Any, Any, Any], tuple[Any, Any, Any]],
    weights_type: types.Type,
    data_type: types.Type,
    **accessors: Computation,
) -> ClientWorkProcess:
    """Traces `start() -> state` and `step(state, weights, data) -> (state, result, metrics)`."""
    initialize = federated_computation(start)

    @federated_computation(
        initialize.type_signature.result,
        types.FederatedType(weights_type, CLIENTS),
        types.FederatedType(data_type, CLIENTS),
    )
    def next_fn(state: Any, weights: Any, client_data: Any) -> MeasuredProcessOutput:
        return MeasuredProcessOutput(*step(state, weights, client_data))

    return ClientWorkProcess(initialize, next_fn, **accessors)


def build_finalizer(
    start: Callable[[], Any],
    step: Callable[[Any, Any, Any], Any],
    weights_type: types.Type,
    update_type: types.Type,
    **accessors: Computation,
) -> FinalizerProcess:
    """Traces `start() -> state` and `step(state, weights, update) -> (state, weights, metrics)`."""
    initialize = federated_computation(start)

    @federated_computation(
        initialize.type_signature.result,
        types.FederatedType(weights_type, SERVER),
        types.FederatedType(update_type, SERVER),
    )
    def next_fn(state: Any, weights: Any, update: Any) -> MeasuredProcessOutput:
        return MeasuredProcessOutput(*step(state, weights, update))

    return FinalizerProcess(initialize, next_fn, **accessors)


def nothing_at_server() -> Any:
    """The state, or the measurements, of a process that has none."""
    return operators.federated_value((), SERVER)


def _check_placements(
    process: MeasuredProcess, inputs: dict[str, PlacementLiteral], result_at: PlacementLiteral
) -> tuple[list[types.Type], types.Type]:
    """Returns the member types of the arguments after the state, and of the result."""
    what = f"{type(process).__name__}'s next_fn"
    state, *others = signatures.parameters(process.next, ("state", *inputs), what)
    signatures.member_at(SERVER, state, f"The state of {what}")
    members = [
        signatures.member_at(placement, placed, f"The argument `{name}` of {what}")
        for (name, placement), placed in zip(inputs.items(), others, strict=True)
    ]
    output: Any = process.next.type_signature.result
    _, result, measurements = output
    signatures.member_at(SERVER, measurements, f"The measurements of {what}")
    return members, signatures.member_at(result_at, result, f"The result of {what}")
