"""Rules that give the client's key to what runs on tf.data: its seeds, and its functions' draws."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import tensorflow as tf

from tfbackend.graphs import private
from tfbackend.graphs.lowering import bodies, control_flow, datasets, philox, randomness, sequences
from tfbackend.graphs.lowering.replay import Call, Replay, Rule, static_value
from tfbackend.graphs.lowering.scope import CannotLower, Scope, Value, as_tensor

# Threads would take their turns at a key in any order. For each op: the same op without them, and
# how many of the last inputs it lacks.
_SEQUENTIAL = {
    "ParallelMapDataset": ("MapDataset", 1),
    "ParallelMapDatasetV2": ("MapDataset", 1),
    "ParallelFilterDataset": ("FilterDataset", 1),
    "ParallelInterleaveDatasetV2": ("InterleaveDataset", 1),
    "ParallelInterleaveDatasetV3": ("InterleaveDataset", 1),
    "ParallelInterleaveDatasetV4": ("InterleaveDataset", 3),
    "LegacyParallelInterleaveDatasetV2": ("InterleaveDataset", 2),
}


def rules(
    rng: randomness.Rng, library: bodies.Library, others: Mapping[str, Rule]
) -> dict[str, Rule]:
    """Rules that key a tf.data op, and then hand it to its rule among the `others`, if any."""

    def rule(call: Call) -> Sequence[Value]:
        call = _with_keyed_functions(_with_seeds(call, rng), rng)
        outputs = others[call.node.op](call) if call.node.op in others else None
        return datasets.on_tf_data(call) if outputs is None else outputs

    found: dict[str, Rule] = {
        op: rule for op in library.all_operations if "Dataset" in op or "SeedGenerator" in op
    }
    return found | {"PrefetchDataset": lambda call: call.inputs[:1]}


def with_new_kernels(
    library: bodies.Library, arguments: Sequence[Value], scope: Scope, rng: randomness.Rng
) -> list[Value]:
    """Runs the whole graph as the function of a dataset, for which each iterator has new kernels.

    This serves the seeded ops that have no stateless form with the same numbers.
    """
    blockers = [f"{op}, with a seed of its own" for op in randomness.not_reproduced(library)]
    if scope.xla:
        raise CannotLower(blockers[0])
    scope.blockers += blockers
    tensors, key = list(map(as_tensor, arguments)), rng.handed_over()

    @tf.autograph.experimental.do_not_convert
    def run(_: tf.Tensor) -> tuple[tf.Tensor, ...]:
        own = [tf.identity(tensor) for tensor in (key, *tensors)]
        return (own[0], *_replayed(library, library.main(), own[1:], own[0]))

    with tf.control_dependencies(scope.pending_checks()):
        return list(next(sequences.real_iterator(scope, tf.data.Dataset.range(1).map(run)))[1:])


def _replayed(
    library: bodies.Library, body: bodies.Body, arguments: Sequence[tf.Tensor], key: tf.Tensor
) -> list[tf.Tensor]:
    """The body with its unseeded draws keyed, and all else as it is."""
    scope = Scope(keep_resources=True, keep_datasets=True)
    rng = randomness.Rng(scope, key)
    own = {**control_flow.RULES, **rng.rules(library, seeded=False), **rules(rng, library, {})}
    results = Replay(library, scope, own, lambda call: call.emit()).run(body, arguments)
    return list(map(as_tensor, results))


def _with_seeds(call: Call, rng: randomness.Rng) -> Call:
    names = [argument.name for argument in private.op_def_registry.get(call.node.op).input_arg]
    if "seed2" not in names:
        return call
    start = names.index("seed")
    if not all(static_value(seed) == 0 for seed in call.inputs[start : start + 2]):
        return call
    seeds = rng.new_seeds() if call.node.op in randomness.SHUFFLES else rng.other_seeds()
    return call.with_inputs([*call.inputs[:start], *seeds, *call.inputs[start + 2 :]])


def _with_keyed_functions(call: Call, rng: randomness.Rng) -> Call:
    if call.node.op in _SEQUENTIAL:
        op, dropped = _SEQUENTIAL[call.node.op]
        known = {attr.name for attr in private.op_def_registry.get(op).attr}
        attrs = {name: attr for name, attr in call.node.attrs.items() if name in known}
        node = dataclasses.replace(call.node, op=op, attrs=attrs)
        call = dataclasses.replace(call, node=node, inputs=call.inputs[:-dropped])
    keys = {
        name: rng.other_seeds()
        for name, attr in sorted(call.node.attrs.items())
        if attr.HasField("func") and call.replay.library.draws(attr.func.name)
    }
    return _KeyedCall(call.replay, call.node, call.inputs, keys) if keys else call


@dataclasses.dataclass(frozen=True)
class _KeyedCall(Call):
    """If the op is emitted, each function in `keys` also captures a variable that holds its key."""

    keys: Mapping[str, tuple[tf.Tensor, tf.Tensor]]

    def emit(self) -> list[tf.Tensor]:
        attrs, inputs = dict(self.node.attrs), list(self.inputs)
        for name, seeds in self.keys.items():
            captures = next(
                each
                for each in (f"T{name}_other_arguments", f"T{name}_args", "Targuments")
                if each in attrs
            )
            state = tf.raw_ops.VarHandleOp(
                dtype=tf.int64, shape=[2], shared_name=private.context.anonymous_name()
            )
            tf.raw_ops.AssignVariableOp(resource=state, value=tf.stack(seeds))
            inputs.insert(_end_of(self.node.op, attrs, captures), state)
            attrs[captures] = tf.compat.v1.AttrValue(
                list={"type": [*attrs[captures].list.type, tf.resource.as_datatype_enum]}
            )
            function = _keyed_function(self.replay.library, attrs[name].func.name)
            attrs[name] = tf.compat.v1.AttrValue(func={"name": function})
        return Call(self.replay, dataclasses.replace(self.node, attrs=attrs), inputs).emit()


def _end_of(op: str, attrs: Mapping[str, Any], type_list: str) -> int:
    """The position after the op's inputs whose types are in the attribute `type_list`."""
    position = 0
    for argument in private.op_def_registry.get(op).input_arg:
        position += len(attrs[argument.type_list_attr].list.type) if argument.type_list_attr else 1
        if argument.type_list_attr == type_list:
            break
    return position


def _keyed_function(library: bodies.Library, name: str) -> str:
    """Adds the function to the graph, with a last parameter from which each call takes a key."""
    specs = [*library.parameter_specs(name), tf.TensorSpec([], tf.resource)]

    @tf.function(input_signature=specs, autograph=False)
    def keyed(*arguments: tf.Tensor) -> list[tf.Tensor]:
        seeds = tf.raw_ops.ReadVariableOp(resource=arguments[-1], dtype=tf.int64)
        own, following = tf.unstack(philox.new_keys(seeds[0], seeds[1], 2))
        tf.raw_ops.AssignVariableOp(resource=arguments[-1], value=following)
        return _replayed(library, library.function(name), arguments[:-1], own)

    function = keyed.get_concrete_function()
    function.add_to_graph()
    return tf.compat.as_str(function.name)
