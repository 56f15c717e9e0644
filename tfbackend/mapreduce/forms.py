"""The three forms in which a round can be handed to another system."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable

from tfbackend.language import leaves, placements, types
from tfbackend.language.computation import ConcreteComputation
from tfbackend.mapreduce import form_checks, secure_uploads
from tfbackend.mapreduce.form_checks import check_feeds, parameters, results


class _Form:
    def summary(self, print_fn: Callable[[str], object] = print) -> None:
        """Prints a line for each piece, with its type."""
        pieces = self._pieces()
        width = max(map(len, pieces))
        for name, piece in pieces.items():
            print_fn(f"{name:<{width}}: {piece.type_signature}")

    def _pieces(self) -> dict[str, ConcreteComputation]:
        fields = dataclasses.fields(self)  # type: ignore[arg-type]
        names = [field.name for field in fields if field.type == ConcreteComputation.__name__]
        return {name: getattr(self, name) for name in names}


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class BroadcastForm(_Form):
    """A computation that sends one message to the clients, and leaves its result with them.

    Attributes:
        compute_server_context: `S -> C`, a TensorFlow computation that runs at the server.
        client_processing: `<C, D> -> R`, a TensorFlow computation that runs at each client.
        server_data_label: The name of the computation's first parameter.
        client_data_label: The name of its second.
    """

    compute_server_context: ConcreteComputation
    client_processing: ConcreteComputation
    server_data_label: str | None = None
    client_data_label: str | None = None

    def __post_init__(self) -> None:
        for name, piece in self._pieces().items():
            form_checks.check_tensorflow(name, piece)
        for label in (self.server_data_label, self.client_data_label):
            if not isinstance(label, str | None):
                raise TypeError(f"A label is a string or None, not {label!r}.")
        context, _ = parameters("client_processing", self.client_processing.type_signature, 2)
        produced = self.compute_server_context.type_signature.result
        check_feeds("compute_server_context", produced, "client_processing", context)


@types.TypedObject.register
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class MapReduceForm(_Form):
    """One round as ten TensorFlow computations, for any system that can map and reduce.

    Attributes:
        type_signature: `<S@SERVER,{D}@CLIENTS> -> <S@SERVER,X@SERVER>`.
        prepare: `S -> C`, the message for the clients.
        work: `<D, C> -> <U, V1, V2, V3>`, at each client. `U` goes to `accumulate`. The system
            sums the other three securely, under the three parameters below.
        zero: `-> A`, an accumulator that has seen no client.
        accumulate: `<A, U> -> A`.
        merge: `<A, A> -> A`.
        report: `A -> R`.
        secure_sum_bitwidth: Gives the number of bits in which each value of `V1` fits.
        secure_sum_max_input: Gives the largest value that `V2` may hold.
        secure_modular_sum_modulus: Gives the modulus of the sum of `V3`.
        update: `<S, <R, sum of V1, sum of V2, sum of V3>> -> <S, X>`, at the server.
    """

    type_signature: types.FunctionType
    prepare: ConcreteComputation
    work: ConcreteComputation
    zero: ConcreteComputation
    accumulate: ConcreteComputation
    merge: ConcreteComputation
    report: ConcreteComputation
    secure_sum_bitwidth: ConcreteComputation
    secure_sum_max_input: ConcreteComputation
    secure_modular_sum_modulus: ConcreteComputation
    update: ConcreteComputation

    def __post_init__(self) -> None:
        for name, piece in self._pieces().items():
            form_checks.check_tensorflow(name, piece)
        for name in ("zero", *secure_uploads.PARAMETERS):
            if (parameter := getattr(self, name).type_signature.parameter) is not None:
                raise TypeError(f"`{name}` must take nothing, not {types.brief(parameter)}.")
        state, data = form_checks.placed_pair(self.type_signature, "type_signature")
        prepare, report = self.prepare.type_signature, self.report.type_signature
        work_data, message = parameters("work", self.work.type_signature, 2)
        upload, *secure_sums = results("work", self.work.type_signature, 4)
        new_state, _ = results("update", self.update.type_signature, 2)

        check_feeds("type_signature", state, "prepare", prepare.parameter)
        check_feeds("type_signature", data, "work", work_data)
        check_feeds("prepare", prepare.result, "work", message)
        self._check_aggregation(upload)
        totals = types.StructType([state, types.StructType([report.result, *secure_sums])])
        check_feeds("the round", totals, "update", self.update.type_signature.parameter)
        check_feeds("update", new_state, "prepare", prepare.parameter)

    def _check_aggregation(self, upload: types.Type) -> None:
        accumulator, element = parameters("accumulate", self.accumulate.type_signature, 2)
        left, right = parameters("merge", self.merge.type_signature, 2)
        accumulated = self.accumulate.type_signature.result
        merged = self.merge.type_signature.result
        check_feeds("work", upload, "accumulate", element)
        check_feeds("zero", self.zero.type_signature.result, "accumulate", accumulator)
        check_feeds("accumulate", accumulated, "accumulate", accumulator)
        check_feeds("accumulate", accumulated, "merge", left)
        check_feeds("accumulate", accumulated, "merge", right)
        check_feeds("merge", merged, "merge", left)
        check_feeds("merge", merged, "report", self.report.type_signature.parameter)

    @property
    def server_state_label(self) -> str | None:
        """The name of the round's first parameter."""
        return form_checks.parameter_names(self.type_signature)[0]

    @property
    def client_data_label(self) -> str | None:
        """The name of the round's second parameter."""
        return form_checks.parameter_names(self.type_signature)[1]

    @property
    def securely_aggregates_tensors(self) -> bool:
        """Whether `work` gives anything to one of the secure sums."""
        _, *secure_sums = results("work", self.work.type_signature, 4)
        return any(leaves.leaf_types(summed) for summed in secure_sums)


@types.TypedObject.register
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class DistributeAggregateForm(_Form):
    """One round as five federated computations, for a system with aggregators of its own.

    Attributes:
        type_signature: `<S@SERVER,{D}@CLIENTS> -> <S@SERVER,X@SERVER>`.
        server_prepare: `S -> <B, T>`, at the server: what to send, and what to keep.
        server_to_client_broadcast: `B -> C`. A block of broadcasts and nothing else.
        client_work: `<D, C> -> U`, at the clients.
        client_to_server_aggregation: `<T, U> -> R`. A block of aggregations and nothing else.
        server_result: `<T, R> -> <S, X>`, at the server.
    """

    type_signature: types.FunctionType
    server_prepare: ConcreteComputation
    server_to_client_broadcast: ConcreteComputation
    client_work: ConcreteComputation
    client_to_server_aggregation: ConcreteComputation
    server_result: ConcreteComputation

    def __post_init__(self) -> None:
        for name, piece in self._pieces().items():
            form_checks.check_lambda(name, piece)
        form_checks.check_stays_at("server_prepare", self.server_prepare, placements.SERVER)
        form_checks.check_stays_at("client_work", self.client_work, placements.CLIENTS)
        form_checks.check_stays_at("server_result", self.server_result, placements.SERVER)
        down, up = "server_to_client_broadcast", "client_to_server_aggregation"
        form_checks.check_only_moves(down, self.server_to_client_broadcast, placements.CLIENTS)
        form_checks.check_only_moves(up, self.client_to_server_aggregation, placements.SERVER)

        state, data = parameters("type_signature", self.type_signature, 2)
        declared_state, declared_output = results("type_signature", self.type_signature, 2)
        prepare = self.server_prepare.type_signature
        broadcast = self.server_to_client_broadcast.type_signature
        aggregation = self.client_to_server_aggregation.type_signature
        sent, kept = results("server_prepare", prepare, 2)
        work_data, received = parameters("client_work", self.client_work.type_signature, 2)
        kept_for_aggregation, uploads = parameters(up, aggregation, 2)
        kept_for_result, totals = parameters("server_result", self.server_result.type_signature, 2)
        new_state, output = results("server_result", self.server_result.type_signature, 2)

        check_feeds("type_signature", state, "server_prepare", prepare.parameter)
        check_feeds("server_prepare", sent, down, broadcast.parameter)
        check_feeds("type_signature", data, "client_work", work_data)
        check_feeds(down, broadcast.result, "client_work", received)
        check_feeds("server_prepare", kept, up, kept_for_aggregation)
        check_feeds("client_work", self.client_work.type_signature.result, up, uploads)
        check_feeds("server_prepare", kept, "server_result", kept_for_result)
        check_feeds(up, aggregation.result, "server_result", totals)
        check_feeds("server_result", new_state, "type_signature", declared_state)
        check_feeds("server_result", output, "type_signature", declared_output)
        check_feeds("server_result", new_state, "server_prepare", prepare.parameter)
