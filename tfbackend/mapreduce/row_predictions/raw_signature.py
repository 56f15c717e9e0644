"""The SavedModel's signature that takes a table's columns, and does the preprocessing itself."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import tensorflow as tf

from tfbackend.graphs import boundary, components, flat_tracing, purify
from tfbackend.language import dtypes, leaves, types
from tfbackend.mapreduce import signature_functions
from tfbackend.mapreduce.named_tensors import NamedTensors
from tfbackend.mapreduce.row_predictions.features import tensor_types
from tfbackend.mapreduce.row_predictions.predictor import RowPredictor

if TYPE_CHECKING:
    from tfbackend.mapreduce.package import Package

NAME = "serving_raw"


class RawSignature(NamedTuple):
    """The function, and for each column of the table the name of its input."""

    function: Any
    inputs: dict[str, str]


def build(
    package: Package, weights: Sequence[tf.Variable], field_columns: Sequence[Sequence[str]] | None
) -> RawSignature:
    """Raises `InputError` where `RowPredictor` does.

    Args:
        package: The program.
        weights: The leaves of the model's weights.
        field_columns: For each leaf of the program's rows, the columns that training read it from.
            By default, each has one of its own name.
    """
    predictor = RowPredictor(package)
    assert isinstance(package.client_type, types.SequenceType)
    paths = leaves.leaf_paths(package.client_type.element)
    sources = [field_columns[n] if field_columns else [paths[n]] for n in predictor.fields]
    cells = [
        [(name, _cell_type(row, len(names))) for name in names]
        for names, row in zip(sources, predictor.row_types, strict=True)
    ]
    columns = list(dict.fromkeys(cell for field in cells for cell in field))
    record = types.StructType(_named(columns))

    def as_row(*values: tf.Tensor) -> tuple[tf.Tensor, ...]:
        by_column = dict(zip(columns, components.to_leaves(values, record), strict=True))
        tensors = ([by_column[cell] for cell in field] for field in cells)
        return tuple(map(_joined, tensors, predictor.row_types))

    def predict(inputs: list[tf.Tensor]) -> list[tf.Tensor]:
        table = boundary.components(inputs.pop(), record)
        rows = table.map(tf.autograph.experimental.do_not_convert(as_row))
        (flat,) = purify.inline(predictor.graph, [*inputs, tf.data.experimental.to_variant(rows)])
        flat_type = types.StructType(tensor_types(predictor.element_type))
        return [boundary.reorder(flat, flat_type, predictor.element_type)]

    given, result = types.SequenceType(record), types.SequenceType(predictor.element_type)
    graph = flat_tracing.trace_leaves(predict, [*predictor.weight_types, given], [result])
    inputs = NamedTensors("", given)
    outputs = NamedTensors("predictions", result)
    # Where batches end is of no interest, but where ragged predictions do is.
    kept = NamedTensors("predictions", types.SequenceType(predictor.prediction_type)).specs
    function = signature_functions.build(NAME, graph, [inputs], [outputs], weights, kept)
    names = (name for name, _ in columns)
    return RawSignature(function, dict(zip(names, inputs.structure.values(), strict=True)))


def _cell_type(row: types.TensorType, columns: int) -> types.TensorType:
    """A cell has one value, unless a lone column holds all of a larger tensor."""
    is_list = columns == 1 and dtypes.num_elements_in_shape(row.shape) != 1
    return row if is_list else types.TensorType(row.dtype)


def _named(columns: Sequence[tuple[str, types.TensorType]]) -> list[tuple[str, types.TensorType]]:
    """TensorFlow takes only distinct ASCII identifiers, and ignores their case."""
    named: dict[str, tuple[str, types.TensorType]] = {}
    for position, (column, cell_type) in enumerate(columns):
        name = "_".join(re.findall("[A-Za-z0-9]+", column))
        if not name[:1].isalpha() or name == "self":
            name = f"column_{name or position}"
        while name.lower() in named:
            name += f"_{position}"
        named[name.lower()] = name, cell_type
    return list(named.values())


def _joined(cells: Sequence[tf.Tensor], row: types.TensorType) -> tf.Tensor:
    if len(cells) == 1 and _cell_type(row, 1) == row:
        return cells[0]
    return tf.reshape(tf.stack(cells), [size or -1 for size in row.shape or [None]])
