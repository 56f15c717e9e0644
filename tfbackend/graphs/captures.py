"""Copies into a traced graph the eager objects that its Python code reached for.

A captured tensor becomes a constant. A captured variable or table becomes a new one that is filled
on each call, so a computation neither sees later changes to the original nor makes any.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import tensorflow as tf

from tfbackend.graphs import canonical, dataset_graphs, function_names, keras_seeds, private, tables


class _Copy(NamedTuple):
    """What stands in for a captured tensor, and the op that must run before it is used."""

    tensor: tf.Tensor
    fill: tf.Operation | None = None


class NewTables:
    """The tables made during a trace. Their handles outlive them, but do not say what they hold."""

    def __init__(self) -> None:
        self.tables: list[Any] = []
        self._recording = False

    def add_resource(self, table: Any) -> None:
        # TensorFlow keeps one list of trackers for all threads, and may leave us on it.
        if self._recording:
            self.tables.append(table)

    @contextlib.contextmanager
    def record(self) -> Iterator[None]:
        self._recording = True
        try:
            with private.resource.resource_tracker_scope(self):
                yield
        finally:
            self._recording = False


def self_contained_graph_def(graph: Any, name: str) -> Any:
    """The `GraphDef` of a traced `FuncGraph`, with nothing in it that refers to the process."""
    captured = [(value, held) for value, held in graph.captures if held.op.type == "Placeholder"]
    embedded_files: list[tf.Tensor] = []
    with graph.as_default():
        copies = {
            held.op.name: _copy(value, graph, name, embedded_files) for value, held in captured
        }
    graph_def = graph.as_graph_def()
    if copies:
        _substitute(graph_def, copies)
    if embedded_files:
        paths = set(map(id, embedded_files))
        _drop_files(
            graph_def, {held.op.name for value, held in graph.captures if id(value) in paths}
        )
    tables.make_anonymous(graph_def)
    return graph_def


def _copy(value: tf.Tensor, graph: Any, name: str, embedded_files: list[tf.Tensor]) -> _Copy:
    if tf.is_symbolic_tensor(value):
        constant = tf.get_static_value(value)
        if constant is None:
            raise TypeError(
                f"The TensorFlow computation `{name}` uses the tensor {value.name}, which belongs "
                "to another function. Pass it as an argument."
            )
        return _Copy(tf.constant(constant, value.dtype))
    if value.dtype == tf.variant:
        return _copy_dataset(value, name)
    if value.dtype != tf.resource:
        return _Copy(tf.constant(value.numpy(), value.dtype))
    description = str(value)
    if "tensorflow::Var" in description:
        return _copy_variable(value)
    if "LookupInterface" in description:
        return _copy_table(value, graph, name, embedded_files)
    raise TypeError(
        f"The TensorFlow computation `{name}` uses a resource made outside it, such as an "
        f"iterator, that cannot be copied: {description}. Make it inside the computation."
    )


def _copy_variable(handle: tf.Tensor) -> _Copy:
    held = handle._handle_data.shape_and_type[0]
    dtype = tf.as_dtype(held.dtype)
    with tf.init_scope():
        value = tf.raw_ops.ReadVariableOp(resource=handle, dtype=dtype).numpy()
    copy = tf.raw_ops.VarHandleOp(
        dtype=dtype, shape=tf.TensorShape(held.shape), shared_name=private.context.anonymous_name()
    )
    is_seed = keras_seeds.is_unseeded_state(handle)
    start = keras_seeds.fresh_state(dtype) if is_seed else tf.constant(value, dtype)
    return _Copy(copy, tf.raw_ops.AssignVariableOp(resource=copy, value=start))


def _copy_dataset(variant: tf.Tensor, name: str) -> _Copy:
    try:
        with tf.init_scope():
            serialized = dataset_graphs.serialize(variant)
    except tf.errors.OpError as error:
        raise TypeError(
            f"The TensorFlow computation `{name}` uses a dataset or other variant made outside "
            f"it that cannot be copied: {error.message} Make it inside the computation."
        ) from None
    graph_def = tf.compat.v1.GraphDef.FromString(serialized.numpy())
    (index,) = (i for i, node in enumerate(graph_def.node) if node.op == "_Retval")
    result = graph_def.node.pop(index).input[0]
    function_names.rename_by_content(graph_def)
    (copy,) = tf.graph_util.import_graph_def(
        graph_def, return_elements=[result if ":" in result else f"{result}:0"]
    )
    return _Copy(copy)


def _copy_table(handle: tf.Tensor, graph: Any, name: str, embedded_files: list[tf.Tensor]) -> _Copy:
    table: Any = getattr(handle, "_parent_trackable", lambda: None)()
    if isinstance(table, tf.lookup.experimental.DenseHashTable):
        raise TypeError(
            f"The TensorFlow computation `{name}` uses a DenseHashTable made outside it. Make it "
            "inside the computation, or use a StaticHashTable or MutableHashTable."
        )
    if hasattr(table, "key_dtype"):
        key_dtype, value_dtype = table.key_dtype, table.value_dtype
    else:
        key_dtype, value_dtype = _find_table_dtypes(handle, graph, name)
    table_dtypes = {"key_dtype": key_dtype, "value_dtype": value_dtype}

    # Made during a trace, a table leaves its handle outside the graph and its filling inside.
    graph_fills_it = table is None or getattr(table, "_init_op", None) is not None
    initializer = getattr(table, "_initializer", None)
    with tf.init_scope():
        if graph_fills_it and isinstance(initializer, tf.lookup.TextFileInitializer):
            embedded_files.append(initializer._filename.asset_path)
            handle, graph_fills_it = _read_file_table(initializer, table_dtypes), False
        if graph_fills_it and (table is not None or _table_size(handle) == 0):
            contents = None
        else:
            contents = tables.contents(handle, key_dtype, value_dtype)

    if contents is None:
        return _Copy(tf.raw_ops.AnonymousHashTable(**table_dtypes))
    keys, values = contents
    if values.ndim > 1:
        shape = values.shape[1:]
        copy = tf.raw_ops.AnonymousMutableHashTableOfTensors(**table_dtypes, value_shape=shape)
    elif isinstance(table, tf.lookup.experimental.MutableHashTable):
        copy = tf.raw_ops.AnonymousMutableHashTable(**table_dtypes)
    else:
        copy = tf.raw_ops.AnonymousHashTable(**table_dtypes)
    fill = tf.raw_ops.LookupTableImportV2(
        table_handle=copy,
        keys=tf.constant(keys, key_dtype),
        values=tf.constant(values, value_dtype),
    )
    return _Copy(copy, fill)


def _table_size(handle: tf.Tensor) -> int:
    return int(tf.raw_ops.LookupTableSizeV2(table_handle=handle))


def _read_file_table(initializer: Any, table_dtypes: dict[str, tf.DType]) -> tf.Tensor:
    """Reads the file now, so that the computation does not need it later."""
    default = tf.zeros([], table_dtypes["value_dtype"])
    table = tf.lookup.StaticHashTable(initializer, default, experimental_is_anonymous=True)
    return table.resource_handle


def _find_table_dtypes(handle: tf.Tensor, graph: Any, name: str) -> tuple[tf.DType, tf.DType]:
    """For a table with no Python object: tries the dtypes of the graph's lookups on it."""
    candidates = {
        (tf.as_dtype(node.attr["Tin"].type), tf.as_dtype(node.attr["Tout"].type))
        for node in canonical.all_nodes(graph.as_graph_def())
        if node.op == "LookupTableFindV2"
    }
    for key_dtype, value_dtype in candidates:
        with tf.init_scope(), contextlib.suppress(tf.errors.InvalidArgumentError):
            # A table that is still empty objects only after it has accepted the dtypes.
            with contextlib.suppress(tf.errors.FailedPreconditionError):
                tf.raw_ops.LookupTableFindV2(
                    table_handle=handle,
                    keys=tf.zeros([0], key_dtype),
                    default_value=tf.zeros([], value_dtype),
                )
            return key_dtype, value_dtype
    raise TypeError(
        f"The TensorFlow computation `{name}` uses a table that cannot be copied, because its "
        "dtypes are unknown. Make the table inside the computation."
    )


def _substitute(graph_def: Any, copies: dict[str, _Copy]) -> None:
    """Removes the placeholders of captured tensors, and gives their users the copies."""
    for node in graph_def.node:
        used = [(i, copies[name]) for i, name in enumerate(node.input) if name in copies]
        for index, copy in used:
            node.input[index] = copy.tensor.name.removesuffix(":0")
        node.input.extend({f"^{copy.fill.name}" for _, copy in used if copy.fill is not None})
    for index in reversed(range(len(graph_def.node))):
        if graph_def.node[index].name in copies:
            del graph_def.node[index]


def _drop_files(graph_def: Any, path_constants: set[str]) -> None:
    """Removes the reading of files whose contents are now in the graph, and their paths."""
    for node in graph_def.node:
        if node.name in path_constants:
            node.attr["value"].tensor.string_val[:] = [b""]
    for node in canonical.all_nodes(graph_def):
        if node.op == "InitializeTableFromTextFileV2":
            node.op = "NoOp"
            node.attr.clear()
            del node.input[:2]
