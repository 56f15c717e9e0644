"""What a store holds, for `describe` and for readers that have no program."""

from __future__ import annotations

import collections
from typing import Any

import numpy as np
import pyarrow as pa

from tfbackend import errors, storage
from tfbackend.data import schemas
from tfbackend.data.store import ClientStore
from tfbackend.language import types

_SPREAD = {"min": 0, "p10": 10, "median": 50, "p90": 90, "p99": 99, "max": 100}


def describe(path: storage.Path) -> dict[str, Any]:
    """A store's columns, the spread of its client sizes and its sources, as JSON values."""
    store = ClientStore.open(path)
    counts = store.row_counts()
    spread = np.percentile(counts, list(_SPREAD.values()), method="nearest").tolist()
    return {
        "kind": "store",
        "path": store.path,
        "version": store.manifest.version,
        "fingerprint": store.fingerprint,
        "clients": len(store),
        "rows": store.num_rows,
        "bytes": int(store.byte_counts().sum()),
        "client_column": store.manifest.client_column,
        "columns": {
            name: schemas.type_name(store.schema.field(name).type)
            for name in schemas.user_columns(store.schema)
        },
        "rows_per_client": dict(zip(_SPREAD, spread, strict=True), mean=float(counts.mean())),
        "largest_client": store.client_ids([int(counts.argmax())])[0],
        "sources": [source.path for source in store.manifest.sources],
        "notes": list(store.manifest.notes),
    }


def element_type(store: ClientStore) -> types.StructType:
    """The type of a row as it is stored: a record with a field for each column."""
    columns = schemas.user_columns(store.schema)
    fields = {name: _tensor_type(name, store.schema.field(name).type) for name in columns}
    return types.StructWithPythonType(list(fields.items()), collections.OrderedDict)


def _tensor_type(name: str, arrow_type: pa.DataType) -> types.TensorType:
    shape = []
    while schemas.is_list(arrow_type):
        shape.append(getattr(arrow_type, "list_size", None))
        arrow_type = arrow_type.value_type
    if pa.types.is_nested(arrow_type):
        raise errors.InputError(
            f"Column {name!r} holds {arrow_type}, which is no tensor. Give the type of a row."
        )
    kinds = (pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean)
    is_number = any(is_kind(arrow_type) for is_kind in kinds)
    return types.TensorType(
        np.dtype(schemas.type_name(arrow_type)) if is_number else np.str_, shape
    )
