"""A seeded generator of well-typed federated programs, with arguments and expected results.

Each step is taken twice: on traced values, which builds the program, and on Python values, which
gives an answer that owes nothing to an executor.
"""

import collections
import dataclasses
import functools
import random
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

import tfbackend as tff
from tfbackend.tracing.operators import federated_secure_modular_sum

OD = collections.OrderedDict
MODULUS = 97  # Integers are reduced by it, so that none overflows or is negative.

INT = tff.TensorType(np.int32)
VECTOR = tff.TensorType(np.float32, [2])
ROWS = tff.TensorType(np.float32, [None])
TEXT = tff.TensorType(np.str_)
RECORD = tff.to_type(OD(n=INT, inner=(VECTOR, INT)))
INTS = tff.SequenceType(INT)
NUMERIC = (INT, VECTOR, RECORD)


@dataclasses.dataclass(frozen=True)
class Function:
    """A local function, in TensorFlow and in plain Python."""

    parameters: tuple
    in_tensorflow: Any
    in_python: Any = None

    def __call__(self, *arguments):
        return (self.in_python or self.in_tensorflow)(*arguments)

    @functools.cached_property
    def computation(self):
        return tff.tensorflow.computation(self.in_tensorflow, *self.parameters)


def _horner(total, digit):
    return (total * 3 + digit) % MODULUS


def _batched_total(values):
    batches = values.filter(lambda n: tf.not_equal(n % 3, 0)).repeat(2).batch(3)
    return batches.reduce(0, lambda total, batch: _horner(total, tf.reduce_sum(batch)))


def _batched_total_in_python(values):
    kept = [n for n in values if n % 3] * 2
    return functools.reduce(_horner, [sum(kept[i : i + 3]) for i in range(0, len(kept), 3)], 0)


@tf.function
def _collatz_steps(n):
    n, steps = n % MODULUS + 1, 0
    while n > 1 and steps < 9:
        n, steps = (n // 2 if tf.equal(n % 2, 0) else 3 * n + 1), steps + 1
    return steps


def _collatz_steps_in_python(n):
    n, steps = n % MODULUS + 1, 0
    while n > 1 and steps < 9:
        n, steps = (n // 2 if n % 2 == 0 else 3 * n + 1), steps + 1
    return steps


def _with_variable(n):
    total = tf.Variable(5)
    return tf.identity(total.assign_add(n)) % MODULUS


HORNER = Function((INT, INT), _horner)
ADD = Function((INT, INT), lambda a, b: (a + b) % MODULUS)
WRAP = Function((INT,), lambda n: (n * 7 + 1) % MODULUS)
CONSTANT = Function((), lambda: tf.constant([0.5, -1.0]), lambda: np.float32([0.5, -1]))
FUNCTIONS = [
    HORNER,
    WRAP,
    Function((INT,), lambda n: _collatz_steps(n), _collatz_steps_in_python),
    Function((INT,), _with_variable, lambda n: (n + 5) % MODULUS),
    Function((INT,), lambda n: tf.strings.as_string(n), lambda n: b"%d" % n),
    Function((TEXT, TEXT), lambda a, b: a + b),
    Function((TEXT,), lambda text: tf.strings.length(text) % MODULUS, lambda t: len(t) % MODULUS),
    Function((VECTOR, VECTOR), lambda a, b: a * 0.5 - b * 0.25),
    Function(
        (VECTOR, INT),
        lambda v, n: tf.tanh(v + tf.cast(n % 3, tf.float32)),
        lambda v, n: np.tanh(v + np.float32(n % 3)),
    ),
    Function((INT, VECTOR, INT), lambda a, v, b: OD(n=a, inner=(v, b))),
    Function((RECORD,), lambda record: _horner(record["n"], record["inner"][1])),
    Function(
        (ROWS, VECTOR),
        lambda rows, v: v + tf.reduce_sum(rows) / 8,
        lambda rows, v: v + rows.sum() / 8,
    ),
    Function(
        (INT,),
        lambda n: tf.cast(tf.range(n % 4), tf.float32),
        lambda n: np.arange(n % 4, dtype=np.float32),
    ),
    Function(
        (INTS, INT),
        lambda values, start: values.reduce(start, _horner),
        lambda values, start: functools.reduce(_horner, values, start),
    ),
    Function((INTS,), _batched_total, _batched_total_in_python),
    Function(
        (INTS, INT),
        lambda values, k: values.map(lambda n: (n + k) % MODULUS).take(3),
        lambda values, k: [(n + k) % MODULUS for n in values[:3]],
    ),
]
KEYS = Function((INT,), lambda n: tf.stack([n % 5, 1]), lambda n: [n % 5, 1])


class Item(NamedTuple):
    """A traced value, and what it will hold: for a value at the clients, a list."""

    traced: Any
    value: Any

    @property
    def member(self):
        return self.traced.type_signature.member


class Program(NamedTuple):
    computation: Any
    arguments: tuple
    expected: Any


def _elementwise(fn, values):
    """Applies `fn` to the list of each leaf of some equally structured values."""
    if isinstance(values[0], dict):
        return OD((key, _elementwise(fn, [v[key] for v in values])) for key in values[0])
    if isinstance(values[0], tuple):
        return tuple(_elementwise(fn, list(column)) for column in zip(*values, strict=True))
    return fn(values)


class _Builder:
    """Takes random steps from the values that it has, and keeps the results."""

    def __init__(self, rng, num_clients):
        self.rng, self.num_clients = rng, num_clients
        self.items = {tff.SERVER: [], tff.CLIENTS: []}
        self.offset = None

    def add(self, traced, value):
        self.items[traced.type_signature.placement].append(Item(traced, value))

    def pick(self, placement, *members):
        """A value of one of those member types, more often a recent one; None if there is none."""
        found = [item for item in self.items[placement] if item.member in members]
        return self.rng.choices(found, [2**i for i in range(len(found))])[0] if found else None

    def anywhere(self):
        return self.rng.choice([tff.SERVER, tff.CLIENTS, tff.CLIENTS])

    def add_local(self, traced, fn, *inputs):
        """Adds a value that each participant computes from its own inputs."""
        values = [item.value for item in inputs]
        at_server = traced.type_signature.placement is tff.SERVER
        self.add(traced, fn(*values) if at_server else list(map(fn, *values)))

    def step_map(self):
        fn, placement = self.rng.choice(FUNCTIONS), self.anywhere()
        inputs = [self.pick(placement, member) for member in fn.parameters]
        if None not in inputs:
            traced = [item.traced for item in inputs]
            argument = traced if len(traced) > 1 else traced[0]
            self.add_local(tff.federated_map(fn.computation, argument), fn, *inputs)

    def step_map_by_name(self):
        placement = self.anywhere()
        total, digit = self.pick(placement, INT), self.pick(placement, INT)
        swapped = {"digit": digit.traced, "total": total.traced}
        self.add_local(tff.federated_map(HORNER.computation, swapped), HORNER, total, digit)

    def step_zip(self):
        placement = self.anywhere()
        n, v, k = (self.pick(placement, member) for member in (INT, VECTOR, INT))
        zipped = tff.federated_zip(OD(n=n.traced, inner=(v.traced, k.traced)))
        self.add_local(zipped, lambda n, v, k: OD(n=n, inner=(v, k)), n, v, k)

    def step_field(self):
        record = self.pick(self.anywhere(), RECORD)
        index = self.rng.randrange(2)
        self.add_local(record.traced.inner[index], lambda r: r["inner"][index], record)

    def step_broadcast(self):
        item = self.pick(tff.SERVER, *NUMERIC, TEXT, ROWS)
        sent = tff.federated_broadcast(item.traced)
        self.add(sent, [item.value] * self.num_clients)
        if item.member is RECORD:  # A field of an all-equal value is all-equal.
            self.add(sent.n, [item.value["n"]] * self.num_clients)

    def step_constant(self):
        placement = self.anywhere()
        if self.rng.random() < 0.5:
            traced, value = tff.federated_eval(CONSTANT.computation, placement), CONSTANT()
        else:
            traced = tff.federated_value(WRAP.computation(self.offset.traced), placement)
            value = WRAP(self.offset.value)
        self.add(traced, value if placement is tff.SERVER else [value] * self.num_clients)

    def step_sum_or_extreme(self):
        item = self.pick(tff.CLIENTS, *NUMERIC)
        operator, reduce = self.rng.choice(
            [(tff.federated_sum, np.sum), (tff.federated_min, np.min), (tff.federated_max, np.max)]
        )
        self.add(operator(item.traced), _elementwise(lambda v: reduce(v, axis=0), item.value))

    def step_mean(self):
        item = self.pick(tff.CLIENTS, VECTOR)
        if self.rng.random() < 0.5:
            self.add(tff.federated_mean(item.traced), np.mean(item.value, axis=0))
            return
        weight = self.pick(tff.CLIENTS, INT)
        if sum(weight.value):
            mean = np.average(item.value, axis=0, weights=weight.value).astype(np.float32)
            self.add(tff.federated_mean(item.traced, weight.traced), mean)

    def step_secure_sum(self):
        item = self.pick(tff.CLIENTS, INT)
        total, largest = sum(item.value), int(max(item.value))
        operator, bound, value = self.rng.choice(
            [
                (tff.federated_secure_sum, max(largest, 1), total),
                (tff.federated_secure_sum_bitwidth, max(largest.bit_length(), 1), total),
                (federated_secure_modular_sum, largest + 2, total % (largest + 2)),
            ]
        )
        self.add(operator(item.traced, bound), value)

    def step_aggregate(self):
        item, add = self.pick(tff.CLIENTS, INT), ADD.computation
        traced = tff.federated_aggregate(item.traced, 0, add, add, WRAP.computation)
        self.add(traced, WRAP(functools.reduce(ADD, item.value, 0)))

    def step_select(self):
        source, table = self.pick(tff.CLIENTS, INT), self.pick(tff.SERVER, INT)
        keys = tff.federated_map(KEYS.computation, source.traced)
        bound = tff.federated_value(5, tff.SERVER)
        select = self.rng.choice([tff.federated_select, tff.federated_secure_select])
        traced = select(keys, bound, table.traced, HORNER.computation)
        self.add(traced, [[HORNER(table.value, key) for key in KEYS(n)] for n in source.value])

    def step_sequence(self):
        item, start = self.pick(tff.CLIENTS, INTS), self.pick(tff.CLIENTS, INT)
        choice = self.rng.randrange(3)
        if choice == 0:
            self.add_local(tff.sequence_sum(item.traced), sum, item)
        elif choice == 1:
            mapped = tff.sequence_map(WRAP.computation, item.traced)
            self.add_local(mapped, lambda values: [WRAP(n) for n in values], item)
        else:
            reduced = tff.sequence_reduce(item.traced, start.traced, HORNER.computation)
            self.add_local(reduced, lambda v, n: functools.reduce(HORNER, v, n), item, start)

    def step_closure(self):
        item, offset = self.pick(self.anywhere(), INT), self.offset
        shift = tff.federated_computation(lambda n: HORNER.computation(n, offset.traced), INT)
        mapped = tff.federated_map(shift, item.traced)
        self.add_local(mapped, lambda n: HORNER(n, offset.value), item)

    def step_nested_round(self):
        """A computation that closes over one placed value, and has two stages of its own."""
        item, outer = self.pick(tff.CLIENTS, INT), self.pick(tff.CLIENTS, INT)

        @tff.federated_computation(tff.FederatedType(INT, tff.CLIENTS))
        def inner(values):
            largest = tff.federated_broadcast(tff.federated_max(values))
            return tff.federated_map(HORNER.computation, (largest, outer.traced))

        self.add(inner(item.traced), [HORNER(max(item.value), n) for n in outer.value])

    def result(self, count):
        """The latest values, in nested containers: as traced, and as a call returns them."""
        chosen = [self.items[tff.SERVER][-1], self.items[tff.CLIENTS][-1]]
        chosen += self.rng.sample(self.items[tff.SERVER] + self.items[tff.CLIENTS], count)

        def returned(item):
            placed = item.traced.type_signature
            is_shared = placed.placement is tff.CLIENTS and placed.all_equal
            return item.value[0] if is_shared else item.value

        def nest(values):
            return OD(latest=tuple(values[:2]), others=values[2:])

        return nest([item.traced for item in chosen]), nest(list(map(returned, chosen)))


_STEPS = [name for name in vars(_Builder) if name.startswith("step_")] + ["step_map"] * 7


def _random_value(rng, member):
    if member is INT:
        return rng.randrange(MODULUS)
    if member is TEXT:
        return rng.choice(["", "a", "né", "two words"]).encode()
    if member is INTS:
        return [_random_value(rng, INT) for _ in range(rng.randrange(6))]
    if member is RECORD:
        n, vector, k = (_random_value(rng, leaf) for leaf in (INT, VECTOR, INT))
        return OD(n=n, inner=(vector, k))
    size = 2 if member is VECTOR else rng.randrange(4)
    return np.float32([rng.uniform(-2, 2) for _ in range(size)])


def generate(seed, steps=14):
    """A program that takes an unplaced integer, values at the server, and values at the clients."""
    rng = random.Random(seed)
    builder = _Builder(rng, num_clients=rng.randint(1, 5))
    server_types, client_types = [*NUMERIC, TEXT], [*NUMERIC, TEXT, ROWS, INTS]
    arguments = (
        _random_value(rng, INT),
        [_random_value(rng, member) for member in server_types],
        [[_random_value(rng, t) for _ in range(builder.num_clients)] for t in client_types],
    )
    expected = []

    @tff.federated_computation(
        INT,
        [tff.FederatedType(member, tff.SERVER) for member in server_types],
        [tff.FederatedType(member, tff.CLIENTS) for member in client_types],
    )
    def program(offset, at_server, at_clients):
        builder.offset = Item(offset, arguments[0])
        given = zip([*at_server, *at_clients], [*arguments[1], *arguments[2]], strict=True)
        for traced, value in given:
            builder.add(traced, value)
        for name in rng.choices(_STEPS, k=steps):
            getattr(builder, name)()
        traced, value = builder.result(count=4)
        expected.append(value)
        return traced

    return Program(program, arguments, expected[0])


def as_round(program):
    """The program's values at the server, as the output of a round that keeps its state."""
    offset, state, columns = program.arguments
    _, server_types, client_types = program.computation.type_signature.parameter

    @tff.federated_computation(
        tff.FederatedType([each.member for each in server_types], tff.SERVER),
        tff.FederatedType([each.member for each in client_types], tff.CLIENTS),
    )
    def one_round(state, data):
        result = program.computation(offset, list(state), list(data))
        return state, tff.federated_zip(list(_server_values(result)))

    return one_round, state, list(zip(*columns, strict=True))


def _server_values(value):
    if isinstance(value.type_signature, tff.StructType):
        for element in value:
            yield from _server_values(element)
    elif getattr(value.type_signature, "placement", None) is tff.SERVER:
        yield value


def assert_same(got, expected, path="result"):
    """Integers and strings agree exactly, floats closely, and fields by name and order."""
    if isinstance(expected, dict):
        assert list(got) == list(expected), path
        for key in expected:
            assert_same(got[key], expected[key], f"{path}.{key}")
    elif isinstance(expected, (list, tuple)):
        assert len(got) == len(expected), path
        for index, (left, right) in enumerate(zip(got, expected, strict=True)):
            assert_same(left, right, f"{path}[{index}]")
    elif np.asarray(expected).dtype.kind == "f":
        assert (got.dtype, got.shape) == (np.float32, expected.shape), path
        np.testing.assert_allclose(got, expected, rtol=1e-4, atol=1e-5, err_msg=path)
    else:
        assert isinstance(got, (bytes, np.int32)) and got == expected, path
