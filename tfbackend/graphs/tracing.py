"""Traces a Python function of tensors and datasets into a self-contained graph."""

from __future__ import annotations

import collections
import pathlib
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tfbackend.graphs import (
    bindings,
    boundary,
    canonical,
    captures,
    dataset_graphs,
    inspection,
    keras_seeds,
    private,
    specs,
)
from tfbackend.language import (
    arrays,
    blocks,
    containers,
    leaves,
    structure,
    text,
    type_checks,
    types,
)

_MAX_UNROLLED_READS = 200
_LIBRARY_FOLDERS = (pathlib.PurePath(tf.__file__).parents[1], pathlib.PurePath(__file__).parents[1])

# TensorFlow forgets a callback with the graph that traced it, but copies of the op live on.
_callbacks: dict[str, Any] = {}


class _ComputationGraph(private.func_graph.FuncGraph):
    """A function graph that stops a Python loop over a dataset, which would never end."""

    _unrolled_reads = 0

    def _create_op_internal(self, op_type: str, *args: Any, **kwargs: Any) -> tf.Operation:
        if op_type == "IteratorGetNext":
            self._unrolled_reads += 1
            if self._unrolled_reads > _MAX_UNROLLED_READS:
                raise TypeError(
                    "A Python loop over a dataset cannot end while it is being traced. Move the "
                    "loop into a function decorated with `tf.function`, or use `dataset.reduce`."
                )
        return super()._create_op_internal(op_type, *args, **kwargs)


def trace(
    fn: Callable[..., Any],
    parameter_type: types.Type | None,
    name: str,
    source_line: str | None = None,
) -> blocks.CompiledComputation:
    """Runs `fn` once on symbolic tensors. It takes one argument, or none if there is no type.

    Side effects happen in the order written, as in a `tf.function`, and all before any result.
    If the graph calls back into Python, the line that made it do so replaces `source_line`.
    """
    leaf_types = [] if parameter_type is None else leaves.leaf_types(parameter_type)
    input_specs = [specs.leaf_spec(leaf) for leaf in leaf_types]
    graph = _ComputationGraph("computation", collections={})
    # A global seed would be baked in, and every client and round would draw the same numbers.
    graph.seed = None
    new_tables = captures.NewTables()
    with (
        private.context.eager_mode(),  # Even under a `tf.Graph`, TensorFlow 2's rules must hold.
        graph.as_default(),
        private.auto_control_deps.AutomaticControlDependencies() as effects,
        tf.variable_creator_scope(_local_variable_creator(graph)),
        new_tables.record(),
    ):
        inputs = [tf.compat.v1.placeholder(s.dtype, s.shape, name="input") for s in input_specs]
        result = fn() if parameter_type is None else fn(pack(inputs, parameter_type))
        outputs: list[tf.Tensor] = []
        result_type = _take_result(result, outputs, name, "")
        outputs = [effects.mark_as_return(output) for output in outputs]

    graph_def = captures.self_contained_graph_def(graph, name)
    dataset_graphs.order_effects(graph_def)
    names = canonical.canonicalise(graph_def, [tensor.name for tensor in inputs + outputs])
    if any(output.dtype == tf.variant for output in outputs):
        dataset_graphs.name_resources(graph_def)  # TFF serializes each dataset that is returned.
    if _keep_callbacks(graph_def):
        source_line = _python_op_line(graph) or source_line
    return bindings.write_graph(
        bindings.Graph(graph_def, names[: len(inputs)], names[len(inputs) :]),
        types.FunctionType(parameter_type, result_type),
        source_line,
    )


def _keep_callbacks(graph_def: Any) -> bool:
    """Keeps alive the Python functions that the graph calls, and says whether there are any."""
    tokens = [
        node.attr["token"].s.decode()
        for node in canonical.all_nodes(graph_def)
        if node.op in inspection.PYTHON_OPERATIONS
    ]
    for token in tokens:
        _callbacks.setdefault(token, private.script_ops._py_funcs.get(token))
    return bool(tokens)


def _python_op_line(graph: Any) -> str | None:
    """The user's line that made the first op that calls Python, in the graph or its functions."""
    nested = (getattr(function, "graph", None) for function in graph._functions.values())
    for owner in (graph, *filter(None, nested)):
        for op in owner.get_operations():
            frames = reversed(op.traceback or ()) if op.type in inspection.PYTHON_OPERATIONS else ()
            for frame in frames:
                path = pathlib.PurePath(frame.filename)
                if not any(map(path.is_relative_to, _LIBRARY_FOLDERS)):
                    return f"{path.name}:{frame.lineno}"
    return None


def pack(tensors: list[tf.Tensor], value_type: types.Type) -> Any:
    """A graph's leaves as TensorFlow code sees them: datasets and tensors in Python containers."""
    values = []
    for tensor, leaf in zip(tensors, leaves.leaf_types(value_type), strict=True):
        tensor.set_shape(specs.leaf_spec(leaf).shape)  # An imported graph may show less.
        if isinstance(leaf, types.SequenceType):
            values.append(boundary.from_variant(tensor, leaf.element))
        else:
            values.append(tensor)
    return leaves.fold(values, value_type, _build_struct)


def _build_struct(struct: types.StructType, fields: containers.Fields) -> Any:
    named = len(structure.name_list(struct))
    if struct.python_container is None and named:
        return structure.NamedFields(fields) if named == len(fields) else structure.Struct(fields)
    return containers.build(struct.python_container, fields)


def unpack(value: Any, value_type: types.Type) -> list[tf.Tensor]:
    """The inverse of `pack`, which checks the value against the type."""
    parts = leaves.flatten_value(value, value_type)
    described = zip(leaves.leaf_types(value_type), leaves.leaf_paths(value_type), strict=True)
    return [_to_leaf(part, *where) for part, where in zip(parts, described, strict=True)]


def _to_leaf(value: Any, leaf_type: types.Type, path: str) -> tf.Tensor:
    what = f"The argument at {path}" if path else "The argument"
    if isinstance(leaf_type, types.SequenceType):
        if not isinstance(value, tf.data.Dataset):
            raise type_checks.MismatchError(
                f"{what} must be a tf.data.Dataset of type {types.brief(leaf_type)} inside "
                f"TensorFlow code, not a {type(value).__name__}."
            )
        return boundary.to_variant(value, leaf_type.element, path)
    assert isinstance(leaf_type, types.TensorType)
    if not any(map(_is_tensor, tf.nest.flatten(value))):
        return tf.constant(arrays.to_array(value, leaf_type, path), specs.tf_dtype(leaf_type))
    tensor = tf.convert_to_tensor(value)
    type_checks.check_assignable(leaf_type, types.TensorType(tensor.dtype, tensor.shape), what)
    return tensor


def _is_tensor(value: Any) -> bool:
    return tf.is_tensor(value) or hasattr(value, "__tf_tensor__")  # The latter is Keras's.


def _local_variable_creator(graph: tf.Graph) -> Callable[..., tf.Variable]:
    """Makes each variable of the computation's own body anew on every call.

    One made inside a nested `tf.function` is lifted out by TensorFlow, as that function's code
    expects, and then copied like any other that is captured.
    """

    def create(make: Callable[..., tf.Variable], **options: Any) -> tf.Variable:
        if keras_seeds.is_being_made_unseeded(options.get("name")):
            # Captured, it is seeded on each call. And Keras's global one outlives this graph.
            with tf.init_scope():
                return make(**options)
        if tf.executing_eagerly() or tf.compat.v1.get_default_graph() is not graph:
            return make(**options)
        value = options["initial_value"]
        if _is_tensor(value):
            options["initial_value"] = lambda: value  # TensorFlow refuses a bare graph tensor.
        return make(**{**options, "experimental_enable_variable_lifting": False})

    return create


def _take_result(value: Any, outputs: list[tf.Tensor], name: str, path: str) -> types.Type:
    """Appends the tensors of a function's result to `outputs`, and returns its type."""
    if isinstance(value, tf.data.Dataset):
        element_type = specs.tensorflow_to_type(value.element_spec)
        outputs.append(boundary.to_variant(value, element_type))
        return types.SequenceType(element_type)
    fields = containers.fields(value)
    if fields is not None:
        field_types = [
            (key, _take_result(field, outputs, name, text.extend_path(path, key, index)))
            for index, (key, field) in enumerate(fields)
        ]
        container = (
            collections.OrderedDict if isinstance(value, structure.NamedFields) else type(value)
        )
        return types.struct_type(field_types, container)
    try:
        tensor = tf.convert_to_tensor(value)
        tensor_type = types.TensorType(tensor.dtype, tensor.shape)
    except (TypeError, ValueError):
        where = f" at {path}" if path else ""
        raise type_checks.MismatchError(
            f"The result of `{name}`{where} is {value!r:.80}. A TensorFlow computation returns "
            "tensors, datasets and containers of them."
        ) from None
    outputs.append(tensor)
    return tensor_type
