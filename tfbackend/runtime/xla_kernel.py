"""The kernel under XLA, which compiles anew for each shape and so is always given the same ones.

Clients are copied a chunk at a time into buffers of a fixed size, whose unused end is never read.
Sizes only grow, and rarely, so ragged clients and changing cohorts do not cause compilation.
"""

from __future__ import annotations

import itertools
import logging
import threading
from collections.abc import Iterator, Sequence

import numpy as np

from tfbackend.graphs import column_tensors, columns, grappler, loading
from tfbackend.language.arrays import aligned_bytes
from tfbackend.runtime import kernel_graph
from tfbackend.runtime.arguments import row_blocks

_LOG = logging.getLogger("tfbackend.runtime.kernel")
_BUFFER_BYTES = 8 << 20  # Small enough to be in the processor's cache when the kernel reads it.
_MAX_BUFFER_ROWS = 1 << 16
_MIN_LENGTH_BOUND = 256
# Padding up to these sizes costs less than going without XLA. Past them it must be a small part.
_FREE_ROWS = 64
_FREE_ELEMENTS = 1024
_MAX_PADDED_PER_REAL = 4


class Program:
    """The graph for some bounds on the clients, and its buffers' sizes."""

    def __init__(
        self,
        graph: kernel_graph.KernelGraph,
        rows: list[tuple[int, ...]],
        is_uniform: bool,
        longest: int,
    ) -> None:
        self.rows, self.is_uniform, self.longest = rows, is_uniform, longest
        self.uses_longest = self.counts_rows = False

        def use_longest(in_rows: bool = False) -> int:
            self.uses_longest = True
            self.counts_rows |= in_rows
            return longest

        bounds = [column_tensors.Bounds(leaf, is_uniform, use_longest) for leaf in rows]
        self.graph = graph.for_xla(bounds)
        # XLA does its own optimising, so Grappler would add only its hazards.
        self.run = loading.LoadedGraph(self.graph, grappler.bypass_config())


class XlaKernel:
    """Thread-safe."""

    def __init__(self, graph: kernel_graph.KernelGraph) -> None:
        self._graph = graph
        self._lock = threading.Lock()
        self._program: Program | None = None
        self._capacities: list[int] = []
        self._spare_buffers: list[list[np.ndarray]] = []
        self.compilations = 0

    def chunks(
        self, clients: Sequence[columns.Packed], count: int
    ) -> Iterator[tuple[int, int, Program, list[np.ndarray]]]:
        """Each run of clients that fits the buffers: its start and stop, a program, its inputs.

        There are none if the shard would be mostly padding, as beside one enormous client.

        Raises:
            CannotLower: The work is not fit for XLA.
        """
        arrays = [array for leaf in clients for array in column_tensors.to_arrays(leaf)]
        usage = [used for leaf in clients for used in _usage(leaf)]
        with self._lock:
            program = self._program_for(clients)
            if program is None:
                return
            # A batch is read at its largest size, wherever it starts.
            slack = max((rows for leaf in program.rows for rows in leaf), default=0) + 1
            capacities = self._capacities_for(arrays, usage, slack)
            buffers = self._spare_buffers.pop() if self._spare_buffers else []
        if [len(buffer) for buffer in buffers] != capacities:
            buffers = list(map(_aligned_like, arrays, capacities))
        start = 0
        while start < count:
            limits = (
                np.searchsorted(used, used[start] + capacity - slack, "right") - 1
                for used, capacity in zip(usage, capacities, strict=True)
            )
            stop = min(int(min(limits, default=count)), start + self._graph.max_clients)
            windows = (leaf.window(start, stop) for leaf in clients)
            parts = (array for window in windows for array in column_tensors.to_arrays(window))
            for buffer, part in zip(buffers, parts, strict=True):
                row_blocks.copy_into(buffer[: len(part)], part)
            yield start, stop, program, buffers
            start = stop
        self._spare_buffers.append(buffers)

    def _program_for(self, clients: Sequence[columns.Packed]) -> Program | None:
        """The current program if the clients are within its bounds, or else a roomier one."""
        sizes = [[_row_counts(column) for column in _columns(leaf)] for leaf in clients]
        rows = [tuple(int(counts.max(initial=1)) for counts in leaf) for leaf in sizes]
        old = self._program
        if old is not None:
            rows = [tuple(map(_grown, *pair)) for pair in zip(old.rows, rows, strict=True)]
        bounded = list(zip(itertools.chain(*sizes), itertools.chain(*rows), strict=True))
        if any(_is_mostly_padding(counts, most, _FREE_ROWS) for counts, most in bounded):
            return None
        is_uniform = all((counts == most).all() for counts, most in bounded)
        if old is None:
            old = self._replace(rows, is_uniform, _MIN_LENGTH_BOUND)
        elif old.rows != rows or (old.is_uniform and not is_uniform):
            old = self._replace(rows, False, old.longest)
        if not old.uses_longest:
            return old
        lengths = [each for leaf in clients for each in _lengths(leaf, old.counts_rows)]
        longest = max(old.longest, *(_power_of_two(int(each.max())) for each in lengths))
        if _is_mostly_padding(np.max(lengths, axis=0), longest, _FREE_ELEMENTS):
            return None
        return old if longest == old.longest else self._replace(rows, old.is_uniform, longest)

    def _replace(self, rows: list[tuple[int, ...]], is_uniform: bool, longest: int) -> Program:
        self._program = Program(self._graph, rows, is_uniform, longest)
        self._capacities = []
        return self._program

    def _capacities_for(
        self, arrays: Sequence[np.ndarray], usage: Sequence[np.ndarray], slack: int
    ) -> list[int]:
        usual = (_BUFFER_BYTES // max(_row_bytes(array), 1) for array in arrays)
        current = self._capacities or [min(rows, _MAX_BUFFER_ROWS) for rows in usual]
        needed = (int(np.diff(used).max()) + slack for used in usage)
        capacities = [
            size if need <= size else _power_of_two(need)
            for size, need in zip(current, needed, strict=True)
        ]
        if capacities != self._capacities:
            self.compilations += 1
            _LOG.info("Compiling the loop over clients with XLA.")
        self._capacities = capacities
        return capacities


def _columns(leaf: columns.Packed) -> Sequence[columns.Column]:
    return leaf.columns if isinstance(leaf, columns.Sequences) else [leaf]


def _row_counts(column: columns.Column) -> np.ndarray:
    return np.empty(0, np.int64) if column.splits is None else np.diff(column.splits)


def _lengths(leaf: columns.Packed, counts_rows: bool) -> list[np.ndarray]:
    """Each client's number of elements and, if asked, of rows in each column."""
    if not isinstance(leaf, columns.Sequences):
        return []
    splits = [c.splits[leaf.offsets] for c in leaf.columns if counts_rows and c.splits is not None]
    return list(map(np.diff, [leaf.offsets, *splits]))


def _usage(leaf: columns.Packed) -> list[np.ndarray]:
    """For each of the leaf's arrays, how many of its rows the first 0, 1, 2... clients take."""
    clients = np.arange(len(leaf) + 1)
    is_sequence = isinstance(leaf, columns.Sequences)
    tensors = leaf.offsets if isinstance(leaf, columns.Sequences) else clients
    usage = [clients] if is_sequence else []
    for column in _columns(leaf):
        usage += [tensors] if column.splits is None else [column.splits[tensors], tensors]
    return usage


def _is_mostly_padding(sizes: np.ndarray, bound: int, free: int) -> bool:
    return bound > free and bound * len(sizes) > _MAX_PADDED_PER_REAL * int(sizes.sum())


def _grown(old: int, needed: int) -> int:
    return old if needed <= old else max(needed, old + old // 4)


def _power_of_two(at_least: int) -> int:
    return 1 << max(at_least - 1, 0).bit_length()


def _row_bytes(array: np.ndarray) -> int:
    return int(np.prod(array.shape[1:], dtype=np.int64)) * array.itemsize


def _aligned_like(array: np.ndarray, rows: int) -> np.ndarray:
    memory = aligned_bytes(rows * _row_bytes(array), np.zeros)
    return memory.view(array.dtype).reshape(rows, *array.shape[1:])
