"""The shard kernel's graph: `accumulate(work(client))` for each client, in one loop."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfbackend.compiler import staged
from tfbackend.graphs import bindings, canonical, column_tensors, inspection, purify, sizes, specs
from tfbackend.graphs.lowering import building
from tfbackend.graphs.lowering.scope import CannotLower, as_tensor
from tfbackend.language import types
from tfbackend.runtime import server_function

KEY_TYPE = types.TensorType(np.int64, [2])
# XLA pays for its compilation when each client runs a loop of its own.
_LOOPS = frozenset({"ReduceDataset", "MakeIterator", "While", "StatelessWhile"})
_CARRIED_BYTES = 8 << 20
_MAX_CLIENTS = 1 << 16


class KernelGraph:
    """Builds the graph for one stage.

    It takes the number of clients, the message, the accumulator, and the arrays of each of
    `client_types`. It gives the accumulator, then the arrays of each of `carried_types`.

    Attributes:
        client_types: The data's leaves, those carried in, and last, if `is_random`, the key.
        passed: For each leaf that is carried out, its place among those carried in, if the stage
            only hands it on. Such a leaf is not among `carried_types`.
        model_bytes: The size of the message or of an upload, whichever is larger.
        max_clients: How many clients the XLA graph has room for, in what they carry out.
    """

    def __init__(self, stage: staged.Stage) -> None:
        signature: Any = stage.work.type_signature
        data, carried_in, message = signature.parameter
        upload, carried_out = signature.result
        computations = (stage.work, stage.accumulate)
        self.is_random = any(map(inspection.is_random, computations))
        self.has_loop = not inspection.operations(stage.work).isdisjoint(_LOOPS)
        self.client_types = [*data, *carried_in, *([KEY_TYPE] if self.is_random else [])]
        self.passed: list[int | None] = [None] * len(carried_out)
        if len(carried_in) and len(carried_out):  # Reading a graph that holds a model is costly.
            origins = inspection.passed_inputs(bindings.read_graph(stage.work))[len(upload) :]
            places: dict[Any, int] = {(len(data) + n, leaf): n for n, leaf in enumerate(carried_in)}
            self.passed = [places.get(pair) for pair in zip(origins, carried_out, strict=True)]
        self.carried_types = self._written(list(carried_out))
        carried_bytes = sum(sizes.of_type(leaf).bytes for leaf in self.carried_types)
        self.max_clients = min(max(_CARRIED_BYTES // max(carried_bytes, 1), 1), _MAX_CLIENTS)
        self.model_bytes = max(sizes.of_type(each).bytes for each in (message, upload))
        self._message_types = list(message)
        self._upload_size = len(upload)
        self._accumulator_types: Any = stage.accumulate.type_signature.result
        self._work, self._accumulate = map(purify.local_graph, computations)

    def _written(self, carried: Sequence[Any]) -> list[Any]:
        return [leaf for leaf, place in zip(carried, self.passed, strict=True) if place is None]

    @functools.cached_property
    def op_count(self) -> int:
        """The ops of `work` that compute anything."""
        nodes = canonical.all_nodes(self._work.graph_def)
        return sum(node.op not in ("Const", "Identity") for node in nodes)

    def plain(self, is_aligned: bool) -> building.Built:
        fold = functools.partial(self._fold, None, is_aligned)
        return building.build(fold, self._input_specs(), with_shapes=True)

    def for_xla(self, bounds: Sequence[column_tensors.Bounds]) -> bindings.Graph:
        """Raises `CannotLower` with what stands in the way."""
        for leaf in self.carried_types:
            if not sizes.of_type(leaf).is_exact:
                raise CannotLower(f"a value of type {leaf} that stays at the clients")
        if not all(isinstance(leaf, types.TensorType) for leaf in self._message_types):
            raise CannotLower("a broadcast sequence")
        return building.build_for_xla(
            functools.partial(self._fold, bounds, False), self._input_specs()
        )

    def _input_specs(self) -> list[tf.TensorSpec]:
        return [
            tf.TensorSpec([], tf.int64),
            *server_function.leaf_specs([*self._message_types, *self._accumulator_types]),
            *itertools.chain(*map(column_tensors.tensor_specs, self.client_types)),
        ]

    def _fold(
        self,
        bounds: Sequence[column_tensors.Bounds] | None,
        is_aligned: bool,
        builder: building.Builder,
        inputs: list[tf.Tensor],
    ) -> list[tf.Tensor]:
        scope, tensors = builder.scope, iter(inputs)
        count = next(tensors)
        message = server_function.read_leaves(scope, self._message_types, tensors)
        totals = [
            scope.cell(next(tensors), specs.leaf_spec(t).shape) for t in self._accumulator_types
        ]
        packed = [column_tensors.from_arrays(leaf, tensors) for leaf in self.client_types]
        writers = [
            column_tensors.FixedWriter(scope, leaf, self.max_clients)
            if scope.xla
            else column_tensors.Writer(scope, leaf)
            for leaf in self.carried_types
        ]

        def one_client(index: tf.Tensor) -> None:
            own = [
                column_tensors.read(
                    scope, leaf, packed[i], index, bounds[i] if bounds else None, is_aligned
                )
                for i, leaf in enumerate(self.client_types)
            ]
            rng = builder.rng(own.pop() if self.is_random else None)
            results = builder.call(self._work, [*own, *message], rng)
            upload, carried = results[: self._upload_size], results[self._upload_size :]
            arguments = [*(cell.value for cell in totals), *upload]
            for cell, total in zip(
                totals, builder.call(self._accumulate, arguments, rng), strict=True
            ):
                cell.value = as_tensor(total)
            for writer, value in zip(writers, self._written(carried), strict=True):
                writer.append(value)

        scope.repeat(count, one_client)
        carried_tensors = (tensor for writer in writers for tensor in writer.finish())
        return [*(cell.value for cell in totals), *carried_tensors]
