"""Each op that XLA may compile gives what eager TensorFlow gives, element by element.

The program may instead clear its flag, which hands the clients to the plain kernels.
"""

import functools
import itertools

import numpy as np
import pytest
import tensorflow as tf

from tests.graphs.xla_cases import CASES, WIDTH
from tfbackend.graphs import flat_tracing, grappler, loading, private
from tfbackend.graphs.lowering import buffers, building
from tfbackend.graphs.lowering.scope import CannotLower, as_tensor
from tfbackend.graphs.lowering.xla import formulas, ops, slicing

QUICK = {*formulas.RULES, *slicing.RULES, "FloorDiv", "Range"} - {"StridedSlice"}
# Whether TensorFlow gives 0 or -0 for these depends on the element's place in its tensor.
EITHER_ZERO = {"Maximum", "Minimum", "Relu", "Relu6", "RsqrtGrad", "Xdivy", "Xlog1py", "Xlogy"}


def edge_values(dtype):
    """The last is the worst thing to find in a buffer's padding."""
    if dtype is np.bool_:
        return np.array([False, True])
    if np.issubdtype(dtype, np.integer):
        limits = np.iinfo(dtype)
        values = [0, 1, 2, 3, 7, 31, 32, 41, 64, 82, 2**24 + 1, limits.max - 1, limits.max]
        values += [-value for value in values] + [limits.min]
        return np.array(sorted({v for v in values if limits.min <= v <= limits.max}), dtype)
    values = [0, 1e-30, 1e-8, 0.1, 0.5, 1, 1.5, 2, 2.5, 3, 6, 20, 41, 82, 100, 300, 2**31, 2**63]
    values = np.array([*values, 1e30, np.finfo(dtype).max, np.inf], float)
    return np.array([*values, *-values, np.nan], dtype)


def with_padding(tensor):
    """As in the kernel, no result has a dynamic size: XLA would trust it even when flagged."""
    axes = [axis for axis in range(tensor.shape.rank or 0) if tensor.shape[axis] is None]
    return functools.reduce(private.xla.remove_dynamic_dimension_size, axes, tensor)


class Compiled:
    """A case under XLA. A short batch is the first rows of a buffer whose others hold poison."""

    def __init__(self, case, dtype, rows, is_short):
        self._case, self._rows = case, rows
        spec = tf.TensorSpec([None if is_short else rows, WIDTH], dtype)
        source = flat_tracing.trace_graph(
            lambda inputs: tf.nest.flatten(case.function(*inputs)), [spec] * case.arity
        )
        nodes = [node for node in source.graph_def.node if node.op == case.op]
        assert nodes or case.dtypes
        self.dtypes = {
            next((node.attr[key].type for key in ops.DTYPE_ATTRS if key in node.attr), 0)
            for node in nodes
        }

        def build(builder, inputs):
            count, *batches = inputs
            batches = [buffers.first_rows(b, count) if is_short else b for b in batches]
            results = list(map(as_tensor, builder.call(source, batches, None)))
            return [*map(with_padding, results), *map(tf.shape, results)]

        specs = [tf.TensorSpec([], tf.int64), *[tf.TensorSpec([rows, WIDTH], dtype)] * case.arity]
        graph = building.build_for_xla(build, specs)
        self._run = loading.LoadedGraph(graph, grappler.bypass_config())
        self._poison = np.full((rows, WIDTH), edge_values(dtype)[-1])
        self.answers = 0

    def differences(self, batches):
        """Halves an elementwise batch that is flagged, so that one value excuses no other."""
        count = len(batches[0])
        padded = (np.vstack([batch, self._poison[count:]]) for batch in batches)
        passed, *outputs = self._run([np.array(count), *padded])
        if passed:
            pairs = zip(outputs, outputs[len(outputs) // 2 :], strict=False)
            results = [np.asarray(whole[tuple(map(slice, shape))]) for whole, shape in pairs]
            self.answers += 1
            yield from differences(self._case, batches, results)
        elif self._case.elementwise and count > 1:
            for half in (slice(count // 2), slice(count // 2, None)):
                yield from self.differences([batch[half] for batch in batches])


def differences(case, batches, results):
    try:
        expected = tf.nest.flatten(case.function(*map(tf.constant, batches)))
    except (tf.errors.OpError, ValueError):
        yield f"an error was lost on {[batch.tolist() for batch in batches]}"
        return
    for got, wanted in zip(results, map(np.asarray, expected), strict=True):
        if got.shape != wanted.shape:
            yield f"shape {got.shape}, not {wanted.shape}, on {len(batches[0])} rows"
            continue
        for index in map(tuple, np.argwhere(~agrees(case, got, wanted))):
            inputs = [b[index].item() if case.elementwise else b.tolist() for b in batches]
            yield f"{inputs} gave {got[index]!s}, not {wanted[index]!s}"


def agrees(case, got, wanted):
    if wanted.dtype.kind != "f":
        return got == wanted
    if case.exact:
        same = (got == wanted) & (np.signbit(got) == np.signbit(wanted))
    else:
        tolerance = 100 * np.finfo(wanted.dtype).eps
        with np.errstate(all="ignore"):
            same = np.isclose(got, wanted, tolerance, 1e-30 if case.elementwise else tolerance)
        if case.elementwise and case.op not in EITHER_ZERO:
            same &= (got != 0) | (wanted != 0) | (np.signbit(got) == np.signbit(wanted))
    return same | (np.isnan(got) & np.isnan(wanted))


def random_batches(case, dtype, sizes):
    """Ordinary values for each size, and then more and more edge values."""
    rng = np.random.default_rng(0)
    edges = edge_values(dtype)
    if not case.exact and edges.dtype.kind == "f":
        # Where a sum or a product overflows depends on its order, which is free.
        edges = edges[~np.isfinite(edges) | (edges == 0) | (abs(np.log10(abs(edges) + 1e-35)) < 3)]
    shares = [0] * len(sizes) + list(np.linspace(0, 0.6, 56))
    for rows, share in zip(itertools.cycle(sizes), shares):
        shape = (case.arity, rows, WIDTH)
        ordinary = rng.choice([0, 1] if dtype is np.bool_ else [1, 1.25, 2, 3], shape)
        is_edge = rng.random(shape) < share
        yield list(np.where(is_edge, rng.choice(edges, shape), ordinary.astype(dtype)))


def trials(case, dtype):
    """Each size of buffer, whether its batches are short, and the batches."""
    if case.elementwise:
        grid = np.meshgrid(*[edge_values(dtype)] * case.arity)
        batch = [np.repeat(values.reshape(-1, 1), WIDTH, 1) for values in grid]
        yield len(batch[0]) + 1, True, [batch, [part[:0] for part in batch]]
    else:
        yield 6, True, random_batches(case, dtype, range(7))
        yield 6, False, random_batches(case, dtype, [6])


def compare(case, dtype):
    """The disagreements with eager TensorFlow, and the op's dtypes for which XLA answered."""
    found, answered = [], None
    for rows, is_short, batches in trials(case, dtype):
        if answered is not None and dtype is not np.float32:
            break
        try:
            program = Compiled(case, dtype, rows, is_short)
            found += [difference for batch in batches for difference in program.differences(batch)]
        except (CannotLower, tf.errors.InvalidArgumentError):  # The kernel then does without XLA.
            continue
        if program.answers:
            answered = program.dtypes
    return list(dict.fromkeys(found)), answered


def dtypes_of(case):
    listed = sorted(ops.DTYPES[case.op], key=lambda dtype: dtype.name)
    return case.dtypes or [np.dtype(d.as_numpy_dtype).type for d in listed] or [np.float32]


def test_the_cases_are_those_of_the_listed_ops():
    assert {case.op for case in CASES} == set(ops.DTYPES)


@pytest.mark.parametrize(
    "op",
    [op if op in QUICK else pytest.param(op, marks=pytest.mark.slow) for op in sorted(ops.DTYPES)],
)
def test_an_op_agrees_with_eager_tensorflow_on_each_listed_dtype(op):
    results = [compare(c, dtype) for c in CASES if c.op == op for dtype in dtypes_of(c)]
    assert [difference for found, _ in results for difference in found] == []
    answered = [dtypes for _, dtypes in results if dtypes is not None]
    assert any(answered)
    assert set().union(*answered) >= {dtype.as_datatype_enum for dtype in ops.DTYPES[op]}
