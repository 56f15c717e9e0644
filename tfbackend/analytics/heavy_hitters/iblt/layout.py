"""What an IBLT holds, and where (Goodrich and Mitzenmacher, 2011). The format is TFF's.

A sketch is `repetitions` tables of cells. A string has one cell in each table, to which it adds its
*entry*: its chunks, a count of 1 and a checksum, all modulo a prime. So the sum of two sketches is
the sketch of both sets of strings.
"""

from collections.abc import Mapping
from typing import Any, TypedDict

import numpy as np
import tensorflow as tf

from tfbackend.aggregators import checks
from tfbackend.analytics.heavy_hitters.iblt import chunkers, hashers
from tfbackend.analytics.heavy_hitters.iblt.field import PrimeField

DEFAULT_REPETITIONS = 3
DEFAULT_FIELD_SIZE = 2**31 - 1
COUNT = -2  # The count's place in a cell.

# For a sketch that no code of the user's reads. From a capacity of 100,000 the format's default is
# "coupled", whose tables are no smaller, and far more often give two strings the same cells.
SUREST_HASHING = {"hash_family": "random"}

HashParameters = Mapping[str, Any] | None

# By the number of tables, the cells for each string below which reading fails.
_CELLS_PER_STRING = {3: 1.222, 4: 1.295, 5: 1.425, 6: 1.570}
_COUPLED_FROM_CAPACITY = 100_000
_MAX_BYTES = 2**30


class Keywords(TypedDict, total=False):
    """The optional arguments of every encoder and decoder."""

    encoding: chunkers.CharacterEncoding
    seed: int
    repetitions: int
    hash_family: str | None
    hash_family_params: HashParameters
    field_size: int


class Layout:
    """The settings that an encoder and its decoder share, which `IbltEncoder` describes."""

    def __init__(
        self,
        capacity: int,
        string_max_bytes: int,
        *,
        encoding: chunkers.CharacterEncoding = chunkers.CharacterEncoding.UTF8,
        seed: int = 0,
        repetitions: int = DEFAULT_REPETITIONS,
        hash_family: str | None = None,
        hash_family_params: HashParameters = None,
        field_size: int = DEFAULT_FIELD_SIZE,
    ) -> None:
        self.field = PrimeField(field_size)
        self.chunker = chunkers.create_chunker(
            string_max_bytes=string_max_bytes, encoding=encoding, max_chunk_value=field_size
        )
        self.string_max_bytes, self.seed, self.field_size = string_max_bytes, seed, self.field.size
        self.repetitions = hashers.checked_repetitions(repetitions)
        needed = _CELLS_PER_STRING.get(repetitions, repetitions / 4) * checks.count(
            capacity, "capacity"
        )
        self.table_size = int(1.1 * needed / repetitions + 10)
        self.num_cells = self.repetitions * self.table_size
        self.num_chunks = self.chunker.get_num_chunks()
        self.iblt_shape = (self.repetitions, self.table_size, self.num_chunks + 2)
        size = 8 * self.num_cells * (self.num_chunks + 2)
        if size > _MAX_BYTES:
            raise ValueError(
                f"A sketch may take 1 GiB, and this one would take {size / 2**30:.1f}. "
                "Lower capacity or string_max_bytes."
            )
        self.hyperedge_hasher = self._hasher(capacity, hash_family, hash_family_params)

    def cells_of(self, strings: tf.Tensor) -> tf.Tensor:
        """Each string's cell in each table, with the cells of all tables numbered in a row."""
        starts = self.table_size * np.arange(self.repetitions, dtype=np.int64)
        return self.hyperedge_hasher.places(strings) + starts

    def entries_of(self, strings: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Each string's entry, and the strings as far as the entries hold them."""
        chunks, strings = self.chunker.encode_tensorflow(strings)
        salted = f"hash_check_{self.seed}" + strings[:, tf.newaxis]
        checksums = tf.strings.to_hash_bucket_fast(salted, self.field_size)
        return tf.concat([chunks, tf.ones_like(checksums), checksums], axis=1), strings

    def _hasher(
        self, capacity: int, family: str | None, parameters: HashParameters
    ) -> hashers.HyperEdgeHasher:
        shared = self.seed, self.table_size, self.repetitions
        if family is None:
            family = "coupled" if capacity >= _COUPLED_FROM_CAPACITY else "random"
        if family == "random":
            return hashers.RandomHyperEdgeHasher(*shared, **(parameters or {}))
        if family != "coupled":
            raise ValueError(f"hash_family must be 'random' or 'coupled'; got {family!r}.")
        default = {"rescale_factor": 0.25 * capacity**0.5}
        return hashers.CoupledHyperEdgeHasher(*shared, **(parameters or default))


def added(totals: tf.Tensor, cells: tf.Tensor, rows: tf.Tensor) -> tf.Tensor:
    """Adds each string's row to each of its cells. `totals` has a row for each cell."""
    copies = tf.stack([rows] * cells.shape[1], axis=1)
    return tf.tensor_scatter_nd_add(totals, cells[..., tf.newaxis], copies)
