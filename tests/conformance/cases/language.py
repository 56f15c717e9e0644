"""Defining and running computations: intrinsics, tracing, containers and processes."""

import collections

import numpy as np
import tensorflow as tf

from tests.conformance.support import (
    OD,
    clients,
    dataset,
    f32,
    i32,
    raises,
    secure,
    server,
    sig,
    with_clients,
)

Point = collections.namedtuple("Point", ["x", "y"])


def _add(tff, dtype=np.int32):
    return tff.tensorflow.computation(lambda a, b: a + b, dtype, dtype)


# TensorFlow computations


def case_tf_arguments(tff):
    @tff.tensorflow.computation(np.int32, np.float32)
    def scale(count, factor):
        return tf.cast(count, tf.float32) * factor

    constant = tff.tensorflow.computation(lambda: tf.constant([1, 2], tf.int64))
    return OD(
        sig=[sig(scale), sig(constant)],
        positional=scale(3, 0.5),
        keywords=scale(factor=2.0, count=4),
        mixed=scale(5, factor=1.5),
        tensors=scale(tf.constant(2), tf.constant(4.0)),
        constant=constant(),
        is_numpy=isinstance(constant(), np.ndarray),
        is_computation=isinstance(scale, tff.Computation),
    )


def case_tf_bad_arguments(tff):
    first = tff.tensorflow.computation(lambda v: v[0], tff.TensorType(np.int32, [2]))
    add = _add(tff)
    return OD(
        fine=first(i32(4, 5)),
        no_argument=raises(TypeError, first),
        too_many=raises(TypeError, add, 1, 2, 3),
        unknown_keyword=raises(TypeError, add, a=1, c=2),
        wrong_shape=raises(TypeError, first, i32(1, 2, 3)),
        fraction=raises(TypeError, add, 1.5, 2),
        placed=raises(TypeError, tff.tensorflow.computation, lambda x: x, clients(tff, np.int32)),
        wrong_arity=raises(
            TypeError, tff.tensorflow.computation, lambda a, b, c: a, np.int32, np.int32
        ),
    )


def case_tf_containers(tff):
    @tff.tensorflow.computation(OD(point=Point(np.float32, np.float32), tags=[np.int32, np.int32]))
    def reshape(arg):
        point = arg["point"]
        return OD(z=Point(point.y, point.x), a=[arg["tags"][1], (arg["tags"][0], ())])

    plain_dict = tff.tensorflow.computation(lambda x: {"z": x, "a": x + 1}, np.int32)
    return OD(
        sig=sig(reshape),
        value=reshape(OD(point=Point(1.0, 2.0), tags=[3, 4])),
        from_tuples=reshape(((1.0, 2.0), (3, 4))),
        plain_dict=plain_dict(1),
    )


def case_attrs_classes(tff):
    import attrs

    @attrs.define
    class Account:
        balance: object
        visits: object

    @tff.tensorflow.computation(Account(np.float32, np.int32))
    def visit(account):
        return attrs.evolve(account, visits=account.visits + 1)

    total = tff.federated_computation(
        lambda x: tff.federated_sum(tff.federated_map(visit, x)),
        clients(tff, Account(np.float32, np.int32)),
    )
    return OD(
        sig=sig(visit),
        local=visit(Account(2.5, 0)),
        total=total([Account(1.0, 3), Account(0.5, 0)]),
    )


def case_tf_unknown_dimensions(tff):
    @tff.tensorflow.computation(tff.TensorType(np.float32, [None, 2]))
    def summarise(rows):
        return tf.reduce_sum(rows, 0), tf.boolean_mask(rows, rows[:, 0] > 0.0), tf.shape(rows)[0]

    return OD(
        sig=sig(summarise),
        two=summarise(f32([1, 2], [-3, 4])),
        none=summarise(np.zeros([0, 2], np.float32)),
    )


def case_tf_variables_start_afresh(tff):
    @tff.tensorflow.computation(np.int32)
    def count_up(limit):
        total = tf.Variable(100)

        @tf.function
        def loop():
            for i in tf.range(limit):
                if tf.equal(i % 2, 1):
                    total.assign_add(i)
            return total.read_value()

        return loop()

    mapped = tff.federated_computation(
        lambda x: tff.federated_map(count_up, x), clients(tff, np.int32)
    )
    return OD(calls=[count_up(6), count_up(6)], clients=mapped([4, 4, 0]))


def case_tf_variable_initialised_from_argument(tff):
    @tff.tensorflow.computation(tff.TensorType(np.float32, [2]))
    def descend(start):
        weights = tf.Variable(start)

        @tf.function
        def step():
            with tf.GradientTape() as tape:
                loss = tf.reduce_sum(weights * weights)
            weights.assign_sub(0.25 * tape.gradient(loss, weights))
            return weights.read_value()

        return step()

    return [descend(f32(2, -4)), descend(f32(1, 1))]


def case_tf_lookup_table(tff):
    @tff.tensorflow.computation(tff.TensorType(np.str_, [None]))
    def encode(words):
        pairs = tf.lookup.KeyValueTensorInitializer(
            ["ash", "elm", "oak"], tf.constant([10, 20, 30], tf.int64)
        )
        return tf.lookup.StaticHashTable(pairs, -1).lookup(words)

    mapped = tff.federated_computation(
        lambda x: tff.federated_map(encode, x), clients(tff, tff.TensorType(np.str_, [None]))
    )
    return OD(
        local=encode(np.array(["oak", "fir"])),
        clients=mapped([np.array(["elm"]), np.array(["ash", "oak"])]),
    )


def case_tf_strings(tff):
    @tff.tensorflow.computation(np.str_)
    def describe(text):
        return OD(
            upper=tf.strings.upper(text), words=tf.strings.split(text), size=tf.strings.length(text)
        )

    return OD(
        sig=sig(describe),
        text=describe("two words"),
        raw=describe(b"raw"),
        utf8=describe(b"caf\xc3\xa9"),
    )


def case_tf_sparse_and_ragged_intermediates(tff):
    @tff.tensorflow.computation(tff.TensorType(np.int32, [None]))
    def run(lengths):
        ragged = tf.RaggedTensor.from_row_lengths(tf.range(tf.reduce_sum(lengths)) + 1, lengths)
        sparse = ragged.to_sparse()
        return OD(
            sums=tf.reduce_sum(ragged, 1), indices=sparse.indices, dense=tf.sparse.to_dense(sparse)
        )

    return run(i32(2, 0, 1))


def case_tf_datasets(tff):
    @tff.tensorflow.computation(tff.SequenceType(np.int32))
    def total(values):
        return values.reduce(0, lambda a, b: a + b)

    @tff.tensorflow.computation(np.int64)
    def squares(n):
        return tf.data.Dataset.range(n).map(lambda i: OD(i=i, square=i * i)).batch(2)

    return OD(
        sig=[sig(total), sig(squares)],
        from_dataset=total(dataset([1, 2, 3])),
        from_list=total([4, 5]),
        empty=total(dataset([])),
        produced=squares(3),
    )


def case_tf_calls_tf(tff):
    add = _add(tff)
    swap = tff.tensorflow.computation(lambda p: Point(p.y, p.x), Point(np.int32, np.int32))

    @tff.tensorflow.computation(np.int32)
    def outer(n):
        point = swap(Point(n, add(n, n)))
        return add(point.x, 1), point

    return OD(sig=sig(outer), value=outer(4))


def case_tf_runtime_failure_is_reported(tff):
    @tff.tensorflow.computation(np.int32)
    def checked(n):
        with tf.control_dependencies([tf.debugging.assert_positive(n)]):
            return tf.identity(n)

    mapped = tff.federated_computation(
        lambda x: tff.federated_map(checked, x), clients(tff, np.int32)
    )
    return OD(
        local=raises(Exception, checked, -1),
        one_client=raises(Exception, mapped, [1, -1]),
        afterwards=mapped([1, 2]),
    )


def case_polymorphic(tff):
    double = tff.tensorflow.computation(lambda x: x + x)
    total = tff.federated_computation(lambda x: tff.federated_sum(x))

    @tff.federated_computation(clients(tff, np.int32), clients(tff, np.float64))
    def both(a, b):
        return total(tff.federated_map(double, a)), total(tff.federated_map(double, b))

    return OD(
        direct=[double(2), double(1.5), double(np.array([1, 2], np.int64))],
        sig=sig(both),
        value=both([1, 2], [0.5, 0.25]),
    )


# Intrinsics


def case_map_at_each_placement(tff):
    half = tff.tensorflow.computation(lambda n: tf.cast(n, tf.float32) / 2.0, np.int32)
    mapped = [
        tff.federated_computation(lambda x: tff.federated_map(half, x), t)
        for t in (clients(tff, np.int32), server(tff, np.int32))
    ]
    return OD(sig=[sig(m) for m in mapped], clients=mapped[0]([1, 2, 3]), server=mapped[1](5))


def case_map_zips_implicitly(tff):
    @tff.tensorflow.computation(np.int32, np.int32)
    def minus(a, b):
        return a - b

    nested = tff.tensorflow.computation(
        lambda p, k: p[0] * p[1] + k, (np.int32, np.int32), np.int32
    )

    @tff.federated_computation(clients(tff, np.int32), server(tff, np.int32))
    def run(x, s):
        sent = tff.federated_broadcast(s)
        return OD(
            tuple=tff.federated_map(minus, (x, sent)),
            list=tff.federated_map(minus, [sent, x]),
            dict=tff.federated_map(minus, OD(a=x, b=x)),
            nested=tff.federated_map(nested, ((x, x), sent)),
            server=tff.federated_map(minus, (s, s)),
        )

    return OD(sig=sig(run), value=run([1, 5], 3))


def case_map_type_errors(tff):
    add, negate = _add(tff), tff.tensorflow.computation(lambda n: -n, np.int32)

    def trace(body, *types):
        return raises(TypeError, tff.federated_computation, body, *types)

    return OD(
        member=trace(lambda x: tff.federated_map(negate, x), clients(tff, np.float32)),
        unplaced=trace(lambda x: tff.federated_map(negate, x), np.int32),
        mixed=trace(
            lambda x, s: tff.federated_map(add, (x, s)),
            clients(tff, np.int32),
            server(tff, np.int32),
        ),
        python_function=trace(lambda x: tff.federated_map(lambda n: n, x), clients(tff, np.int32)),
        not_a_function=trace(lambda x: tff.federated_map(x, x), clients(tff, np.int32)),
    )


def case_broadcast_and_all_equal(tff):
    negate = tff.tensorflow.computation(lambda n: -n, np.int32)

    @tff.federated_computation(
        server(tff, np.int32), clients(tff, np.int32, True), clients(tff, np.int32)
    )
    def run(s, same, each):
        sent = tff.federated_broadcast(s)
        return OD(
            sent=sent,
            mapped=tff.federated_map(negate, sent),
            total=tff.federated_sum(same),
            zipped=tff.federated_zip((same, each)),
        )

    return OD(sig=sig(run), value=run(7, 2, [1, 2, 3]))


def case_value_and_eval(tff):
    make = tff.tensorflow.computation(lambda: OD(v=tf.ones([2]), n=tf.constant(3)))

    @tff.federated_computation
    def run():
        return OD(
            server=tff.federated_value(OD(k=1, r=2.5), tff.SERVER),
            clients=tff.federated_value(f32(1, 2), tff.CLIENTS),
            eval_server=tff.federated_eval(make, tff.SERVER),
            eval_clients=tff.federated_eval(make, tff.CLIENTS),
            count=tff.federated_sum(tff.federated_value(1, tff.CLIENTS)),
        )

    with with_clients(tff, 2):
        return OD(sig=sig(run), value=run())


def case_eval_draws_at_each_client(tff):
    draw = tff.tensorflow.computation(lambda: tf.random.uniform([], dtype=tf.float64))
    run = tff.federated_computation(
        lambda x: tff.federated_eval(draw, tff.CLIENTS), clients(tff, np.int32)
    )
    return OD(distinct=len({float(v) for _ in range(2) for v in run([0, 0, 0])}))


def case_zip(tff):
    @tff.federated_computation(
        clients(tff, np.int32), clients(tff, np.str_), server(tff, np.float32)
    )
    def run(n, text, s):
        return (
            tff.federated_zip(OD(n=n, inner=Point(text, [n]))),
            tff.federated_zip([s, s]),
            tff.federated_zip((n,)),
        )

    return OD(sig=sig(run), value=run([1, 2], ["a", "b"], 0.5))


def case_sum(tff):
    member = OD(n=np.int64, grid=tff.TensorType(np.float32, [2, 2]), more=(np.float64,))
    run = tff.federated_computation(lambda x: tff.federated_sum(x), clients(tff, member))
    data = [OD(n=2**40 + i, grid=f32([i, 1], [0.5, -i]), more=(0.1 * i,)) for i in range(3)]
    return OD(sig=sig(run), value=run(data))


def case_mean(tff):
    @tff.federated_computation(
        clients(tff, OD(a=np.float32, b=(np.float32, [2]))), clients(tff, np.float32)
    )
    def run(x, w):
        return OD(even=tff.federated_mean(x), weighted=tff.federated_mean(x, w))

    data = [OD(a=1.0, b=f32(0, 4)), OD(a=4.0, b=f32(2, -4))]
    return OD(sig=sig(run), value=run(data, [1.0, 3.0]), weightless=run(data, [0.0, 0.0]))


def case_min_and_max(tff):
    @tff.federated_computation(clients(tff, OD(n=np.int32, v=(np.float32, [2]))))
    def run(x):
        return tff.federated_min(x), tff.federated_max(x)

    return OD(
        sig=sig(run),
        value=run([OD(n=-3, v=f32(1, 9)), OD(n=-8, v=f32(2, -1)), OD(n=-5, v=f32(7, 0))]),
    )


def case_aggregate(tff):
    tally = OD(total=np.float32, count=np.int32)
    accumulate = tff.tensorflow.computation(
        lambda t, x: OD(total=t["total"] + x * x, count=t["count"] + 1), tally, np.float32
    )
    merge = tff.tensorflow.computation(
        lambda a, b: OD(total=a["total"] + b["total"], count=a["count"] + b["count"]), tally, tally
    )
    report = tff.tensorflow.computation(
        lambda t: tf.sqrt(t["total"] / tf.cast(t["count"], tf.float32)), tally
    )

    @tff.federated_computation(clients(tff, np.float32))
    def root_mean_square(x):
        return tff.federated_aggregate(x, OD(total=0.0, count=0), accumulate, merge, report)

    return OD(sig=sig(root_mean_square), value=root_mean_square([1.0, 5.0, 7.0]))


def case_aggregate_with_growing_accumulator(tff):
    vector = tff.TensorType(np.int32, [None])
    zero = tff.tensorflow.computation(lambda: tf.zeros([0], tf.int32))
    append = tff.tensorflow.computation(lambda v, x: tf.concat([v, [x]], 0), vector, np.int32)
    join = tff.tensorflow.computation(lambda a, b: tf.concat([a, b], 0), vector, vector)
    order = tff.tensorflow.computation(lambda v: tf.sort(v), vector)
    run = tff.federated_computation(
        lambda x: tff.federated_aggregate(x, zero(), append, join, order), clients(tff, np.int32)
    )
    return OD(sig=sig(run), value=run([5, 1, 3]), nobody=run([]))


def case_intrinsic_type_errors(tff):
    def trace(body, t):
        return raises(TypeError, tff.federated_computation, body, t)

    ints, add = clients(tff, np.int32), _add(tff, np.float32)
    same = tff.tensorflow.computation(lambda x: x, np.float32)
    return OD(
        broadcast_from_clients=trace(lambda x: tff.federated_broadcast(x), ints),
        sum_at_server=trace(lambda x: tff.federated_sum(x), server(tff, np.int32)),
        sum_of_strings=trace(lambda x: tff.federated_sum(x), clients(tff, np.str_)),
        mean_of_ints=trace(lambda x: tff.federated_mean(x), ints),
        placing_twice=trace(lambda x: tff.federated_value(x, tff.SERVER), ints),
        eval_with_parameter=trace(lambda x: tff.federated_eval(same, tff.SERVER), ints),
        accumulate=trace(lambda x: tff.federated_aggregate(x, 0.0, add, add, same), ints),
        secure_floats=trace(lambda x: tff.federated_secure_sum(x, 5), clients(tff, np.float32)),
    )


def _row_selection(tff, select):
    table = tff.TensorType(np.float32, [4, 2])
    row = tff.tensorflow.computation(lambda rows, key: tf.gather(rows, key), table, np.int32)

    @tff.federated_computation(server(tff, table), clients(tff, tff.TensorType(np.int32, [2])))
    def run(rows, keys):
        return select(keys, tff.federated_value(4, tff.SERVER), rows, row)

    return OD(sig=sig(run), value=run(f32([0, 1], [2, 3], [4, 5], [6, 7]), [i32(3, 0), i32(1, 1)]))


def case_select(tff):
    return _row_selection(tff, tff.federated_select)


def case_secure_select(tff):
    with secure(tff):
        return _row_selection(tff, tff.federated_secure_select)


def case_secure_sums(tff):
    @tff.federated_computation(
        clients(tff, np.int32), clients(tff, OD(v=(np.int32, [2]), n=np.int32))
    )
    def run(x, record):
        return OD(
            bounded=tff.federated_secure_sum(x, 9),
            bits=tff.federated_secure_sum_bitwidth(x, 4),
            modular=tff.backends.mapreduce.federated_secure_modular_sum(x, 10),
            one_bound=tff.federated_secure_sum(record, 9),
            own_bits=tff.federated_secure_sum_bitwidth(record, OD(v=6, n=8)),
        )

    with secure(tff):
        return OD(sig=sig(run), value=run([9, 8, 0], [OD(v=i32(i, 2), n=3 * i) for i in range(3)]))


def case_secure_sum_checks_its_bound(tff):
    run = tff.federated_computation(
        lambda x: tff.federated_secure_sum(x, 5), clients(tff, np.int32)
    )
    with secure(tff):
        return OD(at_bound=run([5, 5]), above=raises(Exception, run, [6, 0]))


def case_sequence_map_and_reduce(tff):
    square = tff.tensorflow.computation(lambda n: tf.cast(n * n, tf.float32), np.int32)
    digits = tff.tensorflow.computation(lambda number, d: number * 10 + d, np.int32, np.int32)

    @tff.federated_computation(tff.SequenceType(np.int32))
    def run(values):
        return OD(
            in_order=tff.sequence_reduce(values, 9, digits),
            squares=tff.sequence_reduce(
                tff.sequence_map(square, values), 0.0, _add(tff, np.float32)
            ),
        )

    return OD(sig=sig(run), value=run(dataset([1, 2, 3])), empty=run(dataset([])))


def case_sequence_signatures(tff):
    halve = tff.tensorflow.computation(lambda n: tf.cast(n, tf.float32) / 2.0, np.int32)
    ints = tff.SequenceType(np.int32)
    return OD(
        sum=[
            sig(tff.federated_computation(lambda v: tff.sequence_sum(v), t))
            for t in (ints, clients(tff, ints))
        ],
        map=[
            sig(tff.federated_computation(lambda v: tff.sequence_map(halve, v), t))
            for t in (ints, clients(tff, ints), server(tff, ints))
        ],
        not_a_sequence=raises(
            TypeError, tff.federated_computation, lambda v: tff.sequence_sum(v), np.int32
        ),
    )


def case_sequence_intrinsics_at_clients(tff):
    add, triple = _add(tff), tff.tensorflow.computation(lambda n: 3 * n, np.int32)

    @tff.federated_computation(tff.SequenceType(np.int32))
    def local(values):
        return tff.sequence_reduce(tff.sequence_map(triple, values), 0, add)

    run = tff.federated_computation(
        lambda d: tff.federated_map(local, d), clients(tff, tff.SequenceType(np.int32))
    )
    return OD(sig=sig(run), value=run([dataset([1, 2]), dataset([]), dataset([10])]))


def case_zero_clients(tff):
    negate = tff.tensorflow.computation(lambda x: -x, np.float32)

    @tff.federated_computation(clients(tff, np.float32))
    def run(x):
        return OD(
            sum=tff.federated_sum(tff.federated_map(negate, x)),
            mean=tff.federated_mean(x),
            count=tff.federated_sum(tff.federated_value(1, tff.CLIENTS)),
        )

    return run([])


def case_cardinality_errors(tff):
    add = _add(tff)
    run = tff.federated_computation(
        lambda a, b: tff.federated_map(add, (a, b)), clients(tff, np.int32), clients(tff, np.int32)
    )
    return OD(
        lists=run([1, 2], [3, 4]),
        mismatch=raises(ValueError, run, [1, 2], [3]),
        not_a_list=raises(TypeError, run, 1, 2),
    )


# Tracing


def case_literals(tff):
    @tff.federated_computation
    def run():
        return OD(
            i=3,
            f=0.5,
            b=True,
            s="hi",
            array=np.array([[1, 2]], np.int64),
            scalar=np.float64(2),
            empty=(),
        )

    return OD(sig=sig(run), value=run())


def case_value_selection(tff):
    @tff.federated_computation(OD(a=np.int32, b=Point(np.float32, np.bool_), c=np.int64))
    def run(record):
        first, _, last = record
        return OD(
            attribute=record.b.x,
            key=record["c"],
            index=record[1][1],
            slice=record[0:3:2],
            unpacked=[last, first],
            length=len(record),
        )

    return OD(sig=sig(run), value=run(OD(a=1, b=Point(2.0, True), c=3)))


def case_value_selection_when_placed(tff):
    @tff.federated_computation(
        clients(tff, OD(a=np.int32, b=np.float32)), server(tff, Point(np.int32, np.int32))
    )
    def run(records, point):
        a, b = records
        return OD(
            attribute=records.b,
            key=records["a"],
            index=point[1],
            unpacked=(b, a),
            length=len(records),
        )

    return OD(sig=sig(run), value=run([OD(a=1, b=0.5), OD(a=2, b=1.5)], Point(8, 9)))


def case_value_errors(tff):
    def trace(kind, body):
        return raises(kind, tff.federated_computation, body, OD(a=np.int32, b=np.int32))

    seen = []
    tff.federated_computation(
        lambda x: seen.append([isinstance(x, tff.Value), sig(x)]) or x, clients(tff, np.int32)
    )
    return OD(
        seen=seen,
        attribute=trace(AttributeError, lambda r: r.c),
        index=trace(IndexError, lambda r: r[2]),
        truth=trace(TypeError, lambda r: r.a if r.b else r),
        arithmetic=trace(TypeError, lambda r: r.a + r.b),
        iterate_tensor=trace(TypeError, lambda r: list(r.a)),
        returns_none=trace(ValueError, lambda r: None),
    )


def case_nested_computations_and_closures(tff):
    add = _add(tff)

    @tff.federated_computation(np.int32, clients(tff, np.int32))
    def outer(offset, values):
        @tff.federated_computation(np.int32)
        def shift(x):
            return add(x, offset)

        @tff.federated_computation(clients(tff, np.int32))
        def with_originals(others):
            return tff.federated_map(add, (values, others))

        return with_originals(with_originals(values)), shift(shift(1))

    return OD(sig=sig(outer), value=outer(100, [1, 2]))


def case_function_as_parameter(tff):
    triple = tff.tensorflow.computation(lambda n: 3 * n, np.int32)

    @tff.federated_computation(tff.FunctionType(np.int32, np.int32), np.int32)
    def twice(fn, x):
        return fn(fn(x))

    run = tff.federated_computation(lambda x: twice(triple, x), np.int32)
    return OD(sig=sig(twice), value=run(2))


def case_call_zips_and_traces_once(tff):
    traces = []

    @tff.federated_computation(clients(tff, OD(a=np.int32, b=np.int32)))
    def total(records):
        traces.append("total")
        return tff.federated_sum(records)

    ints = clients(tff, np.int32)
    run = tff.federated_computation(lambda apart: total(apart), OD(a=ints, b=ints))
    direct = tff.federated_computation(lambda x: tff.federated_sum(OD(a=x, b=x)), ints)
    return OD(
        values=[run(OD(a=[1, 2], b=[3, 4])), run(OD(a=[5], b=[6]))],
        intrinsic=direct([1, 2]),
        traces=traces,
    )


def case_bound_result_is_computed_once(tff):
    draw = tff.tensorflow.computation(lambda: tf.random.uniform([], dtype=tf.float64))

    @tff.federated_computation(clients(tff, np.int32))
    def run(x):
        drawn = tff.federated_eval(draw, tff.SERVER)
        return drawn, drawn, tff.federated_zip((x, tff.federated_broadcast(drawn)))

    first, second, seen = run([1, 2])
    return OD(same=bool(first == second), clients_agree=[bool(v == first) for _, v in seen])


# Processes


def case_iterative_process(tff):
    add = _add(tff)
    start = tff.federated_computation(lambda: tff.federated_value(0, tff.SERVER))

    @tff.federated_computation(server(tff, np.int32), clients(tff, np.int32))
    def step(state, values):
        return tff.federated_map(add, (state, tff.federated_sum(values))), tff.federated_max(values)

    process = tff.templates.IterativeProcess(start, step)
    first = process.next(process.initialize(), [1, 2])
    wrong = tff.federated_computation(lambda: tff.federated_value(0.0, tff.SERVER))
    return OD(
        state_type=str(process.state_type),
        next=sig(process.next),
        rounds=[first, process.next(first[0], [7])],
        wrong_state=raises(TypeError, tff.templates.IterativeProcess, wrong, step),
        initialize_with_parameter=raises(TypeError, tff.templates.IterativeProcess, step, step),
        not_a_computation=raises(TypeError, tff.templates.IterativeProcess, lambda: 0, step),
    )


def case_measured_processes(tff):
    def scaler(factor):
        @tff.tensorflow.computation(np.int32, np.float32)
        def step(calls, x):
            return tff.templates.MeasuredProcessOutput(calls + 1, x * factor, OD(input=x))

        return tff.templates.MeasuredProcess(tff.tensorflow.computation(lambda: 0), step)

    single = scaler(2.0)
    untagged = tff.tensorflow.computation(lambda calls, x: (calls, x, x), np.int32, np.float32)
    return OD(
        sig=sig(single.next),
        output=single.next(single.initialize(), 1.5),
        untagged=raises(TypeError, tff.templates.MeasuredProcess, single.initialize, untagged),
    )


def case_chained_measured_processes(tff):
    def scaler(factor):
        scale = tff.tensorflow.computation(lambda x: x * factor, np.float32)
        bump = tff.tensorflow.computation(lambda n: n + 1, np.int32)

        @tff.federated_computation(server(tff, np.int32), clients(tff, np.float32))
        def step(calls, x):
            return tff.templates.MeasuredProcessOutput(
                tff.federated_map(bump, calls), tff.federated_map(scale, x), tff.federated_sum(x)
            )

        return tff.templates.MeasuredProcess(
            tff.federated_computation(lambda: tff.federated_value(0, tff.SERVER)), step
        )

    chain = tff.templates.chain_measured_processes(OD(double=scaler(2.0), tenfold=scaler(10.0)))
    return chain.next(chain.initialize(), [1.0, 2.0])
