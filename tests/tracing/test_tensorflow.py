"""Tracing TensorFlow code. Each test runs on the default engine and on the reference executor."""

import collections
import dataclasses
import gc
import inspect
import itertools
import json

import keras
import numpy as np
import pytest
import tensorflow as tf

import tfbackend as tff
from tests import processes
from tests.runtime.engines import engine, on_both_engines  # noqa: F401
from tfbackend.graphs import bindings, canonical, grappler, inspection
from tfbackend.mapreduce.package import Package

computation = tff.tensorflow.computation
WORDS = tff.TensorType(np.str_, [None])
VECTOR = tff.TensorType(np.float32, [None])
Unsorted = collections.namedtuple("Unsorted", ["z", "a"])


@dataclasses.dataclass
class Record:
    z: object
    a: object


def graph_of(comp):
    return bindings.read_graph(comp.to_building_block())


def to_bytes(comp):
    return tff.framework.serialize_computation(comp).SerializeToString(deterministic=True)


def table_of(words, values):
    pairs = tf.lookup.KeyValueTensorInitializer(words, tf.cast(values, tf.int64))
    return tf.lookup.StaticHashTable(pairs, -1)


def vocabulary_table(path):
    index = tf.lookup.TextFileIndex
    lines = tf.lookup.TextFileInitializer(
        str(path), tf.string, index.WHOLE_LINE, tf.int64, index.LINE_NUMBER
    )
    return tf.lookup.StaticVocabularyTable(lines, num_oov_buckets=1)


# Variables


@on_both_engines
def test_side_effects_run_in_the_order_written_and_start_afresh():
    @computation(np.int32)
    def steps(n):
        total = tf.Variable(n)
        total.assign_add(1)
        before = total.read_value()
        total.assign(total * 10)
        return before, total

    assert [steps(1), steps(1), steps(4)] == [(2, 20), (2, 20), (5, 50)]


@on_both_engines
def test_a_captured_variable_is_a_copy():
    outside = tf.Variable([1.0, 2.0])

    @computation(np.float32)
    def bump(x):
        outside.assign_add([x, x])
        return tf.reduce_sum(outside)

    outside.assign([100.0, 100.0])
    assert [bump(1.0), bump(1.0)] == [5.0, 5.0]
    assert outside.numpy().tolist() == [100.0, 100.0]


@on_both_engines
def test_a_variable_made_lazily_inside_a_reduction_keeps_its_value_between_steps():
    @computation(tff.SequenceType(np.int32))
    def total(values):
        made = []

        def step(state, x):
            if not made:
                made.append(tf.Variable(100))
            return made[0].assign_add(x).read_value()

        return values.reduce(0, step)

    assert [total([1, 2, 3]), total([1])] == [106, 101]


@on_both_engines
def test_a_keras_model_built_inside_trains_from_its_initial_weights_on_each_call():
    @computation(tff.SequenceType((np.float32, [None, 2])))
    def train(batches):
        dense = keras.layers.Dense(1, kernel_initializer="ones", use_bias=False)
        model = keras.Sequential([keras.Input((2,)), dense])
        optimizer = keras.optimizers.SGD(0.5)

        @tf.function
        def loop():
            for batch in batches:
                with tf.GradientTape() as tape:
                    loss = tf.reduce_sum(model(batch))
                optimizer.apply(
                    tape.gradient(loss, model.trainable_weights), model.trainable_weights
                )

        loop()
        return dense.kernel

    for _ in range(2):
        np.testing.assert_allclose(train([[[1.0, 2.0]], [[1.0, 0.0], [2.0, 0.0]]]), [[-1.0], [0.0]])


@on_both_engines
def test_a_keras_model_built_outside_is_copied_in():
    model = keras.Sequential([keras.Input((200,)), keras.layers.Dense(3)])
    rows = np.ones((2, 200), np.float32)
    predict = computation(lambda x: model(x), (np.float32, [None, 200]))
    np.testing.assert_allclose(predict(rows), model(rows), rtol=1e-4, atol=1e-5)


# Tables


@on_both_engines
def test_a_table_filled_from_an_argument_is_new_on_each_call():
    @computation(WORDS, np.str_)
    def position(words, word):
        return table_of(words, tf.range(tf.size(words))).lookup(word)

    assert [position(["a", "b"], "b"), position(["b", "a", "c"], "b")] == [1, 0]


@on_both_engines
def test_two_tables_do_not_collide_and_know_non_ascii_words():
    @computation(WORDS)
    def encode(words):
        vocabulary = ["ash", "élan", "oak"]
        return [table_of(vocabulary, ids).lookup(words) for ids in ([1, 2, 3], [10, 20, 30])]

    assert np.array(encode(["élan", "fir", "ash"])).tolist() == [[2, -1, 1], [20, -1, 10]]


@on_both_engines
@pytest.mark.parametrize("made", ["inside", "in a tf.function", "outside"])
def test_a_vocabulary_file_is_not_needed_after_tracing(tmp_path, made):
    path = tmp_path / "words.txt"
    path.write_text("ash\nélan\noak\n", encoding="utf-8")

    outside = vocabulary_table(path) if made == "outside" else None

    def look_up(words):
        return (vocabulary_table(path) if outside is None else outside).lookup(words)

    encode = computation(tf.function(look_up) if made == "in a tf.function" else look_up, WORDS)
    path.unlink()
    assert encode(["oak", "élan", "fir"]).tolist() == [2, 1, 3]
    assert str(path).encode() not in to_bytes(encode)


@pytest.mark.slow
def test_a_package_looks_up_words_in_a_new_process_without_the_file(tmp_path):
    path = tmp_path / "words.txt"
    path.write_text("ash\nélan\noak\n", encoding="utf-8")

    @computation(tff.SequenceType(np.str_))
    def count(words):
        ids = words.map(vocabulary_table(path).lookup)
        return ids.reduce(tf.zeros([4]), lambda counts, i: counts + tf.one_hot(i, 4))

    program = tff.federated_computation(
        lambda words: tff.federated_sum(tff.federated_map(count, words)),
        tff.FederatedType(tff.SequenceType(np.str_), tff.CLIENTS),
    )
    path.unlink()
    bypass = tf.compat.v1.ConfigProto()
    bypass.graph_options.rewrite_options.disable_meta_optimizer = True
    rows = "user,word\na,élan\nb,fir\na,oak\nb,élan\n"
    (tmp_path / "rows.csv").write_text(rows, encoding="utf-8")
    for name, config in (("optimised", None), ("bypassed", bypass)):
        Package.from_process(program, grappler_config=config).save(str(tmp_path / name))
        flags = f"--data rows.csv --client_column user --rounds 1 --out {name}_run --runner=inline"
        processes.run_forked(["-m", "tfbackend", "run", name, *flags.split()], tmp_path)
        line = json.loads((tmp_path / f"{name}_run" / "metrics.jsonl").read_text())
        assert line["output"] == [0, 2, 1, 1]


@on_both_engines
def test_a_keras_lookup_is_copied_in_and_serves_a_dataset_that_is_returned():
    lookup = keras.layers.StringLookup(vocabulary=["red", "green"])
    encode = computation(lambda words: words.map(lookup), tff.SequenceType(np.str_))
    assert encode(["green", "pink", "red"]) == [2, 0, 1]


@on_both_engines
def test_a_table_of_a_function_traced_earlier_serves_a_second_computation():
    @tf.function
    def look_up(word):
        return table_of(["a", "b"], [5, 6]).lookup(word)

    first, second = (computation(lambda word: look_up(word), np.str_) for _ in range(2))
    assert [first("a"), second("b")] == [5, 6]


@on_both_engines
@pytest.mark.parametrize("made_outside", [False, True])
def test_a_mutable_table_forgets_each_call(made_outside):
    def make():
        table = tf.lookup.experimental.MutableHashTable(tf.string, tf.int64, 0)
        table.insert("first", tf.constant(1, tf.int64))
        return table

    outside = make() if made_outside else None

    @computation(np.str_)
    def remember(word):
        table = make() if outside is None else outside
        table.insert(word, tf.constant(2, tf.int64))
        return table.size()

    assert [remember("a"), remember("b"), remember("first")] == [2, 2, 1]


# Datasets, and sparse and ragged tensors


@on_both_engines
def test_captured_tensors_and_datasets_are_copied_in():
    big = tf.range(1000)
    doubled = tf.data.Dataset.from_tensor_slices([1, 2, 3]).map(lambda n: 2 * n)
    total = computation(lambda i: big[i] + doubled.reduce(0, tf.add), np.int32)
    assert total(700) == 712
    assert "DatasetFromGraph" not in inspection.operations(total.to_building_block())


@on_both_engines
def test_datasets_that_use_variables_pass_in_and_out():
    outside = tf.Variable(10)

    @computation(tff.SequenceType(np.int32))
    def shift(values):
        inside = tf.Variable(100)
        return values.map(lambda n: n + inside)

    assert shift(tf.data.Dataset.from_tensor_slices([1, 2]).map(lambda n: n * outside)) == [
        110,
        120,
    ]


RECORDS = {
    "dict": lambda z, a: {"z": z, "a": a},
    "ordered": lambda z, a: collections.OrderedDict(z=z, a=a),
    "namedtuple": Unsorted,
}


@on_both_engines
@pytest.mark.parametrize(("declared", "given"), list(itertools.product(RECORDS, RECORDS)))
def test_fields_of_a_dataset_are_never_swapped(declared, given):
    def field(record, name):
        return record[name] if isinstance(record, dict) else getattr(record, name)

    @computation(tff.SequenceType(RECORDS[declared](np.int32, np.int32)))
    def inspect_records(records):
        return records.reduce(0, lambda total, r: total + field(r, "z") - field(r, "a")), records

    data = tf.data.Dataset.from_tensor_slices(RECORDS[given]([10, 20], [1, 2]))
    assert inspect_records(data) == (27, [RECORDS[declared](10, 1), RECORDS[declared](20, 2)])


@on_both_engines
def test_an_unnamed_sequence_takes_names_by_position():
    pairs = computation(lambda: tf.data.Dataset.from_tensors((10, 1)))
    difference = computation(
        lambda records: records.reduce(0, lambda _, r: r.z - r.a),
        tff.SequenceType(Record(np.int32, np.int32)),
    )
    assert tff.federated_computation(lambda: difference(pairs()))() == 9
    assert computation(lambda: difference(pairs()))() == 9


@on_both_engines
def test_a_dataset_of_the_wrong_type_is_refused_with_the_field():
    count = computation(lambda d: d.cardinality(), tff.SequenceType({"a": np.int32, "b": np.int32}))
    with pytest.raises(TypeError, match="at b: expected int32, found float32"):
        count(tf.data.Dataset.from_tensors({"b": 1.0, "a": 1}))


@on_both_engines
def test_endless_datasets_pass_in_between_and_out():
    forever = computation(lambda d: d.repeat(), tff.SequenceType(np.int32))
    first_five = computation(lambda d: d.take(5).reduce(0, tf.add), tff.SequenceType(np.int32))
    chained = tff.federated_computation(
        lambda d: first_five(forever(d)), tff.SequenceType(np.int32)
    )
    assert chained([1, 10]) == 23
    assert first_five(tf.data.Dataset.from_tensors(3).repeat()) == 15
    assert list(forever([1, 2]).take(3).as_numpy_iterator()) == [1, 2, 1]


@on_both_engines
def test_sparse_arguments_and_results():
    @computation(tf.SparseTensorSpec([None, None], tf.float32))
    def transpose(matrix):
        return tf.sparse.transpose(matrix)

    result = transpose(tf.sparse.from_dense([[0.0, 2.0, 0.0], [3.0, 0.0, 0.0]]))
    assert isinstance(result, tf.SparseTensor)
    assert tf.sparse.to_dense(result).numpy().tolist() == [[0, 3], [2, 0], [0, 0]]


@on_both_engines
def test_ragged_arguments_and_results():
    split = computation(lambda lines: tf.strings.split(lines), WORDS)
    lengths = computation(lambda ragged: ragged.row_lengths())
    words = split(["a b", "", "ç"])
    assert words.to_list() == [[b"a", b"b"], [], ["ç".encode()]]
    assert lengths(words).tolist() == [2, 0, 1]
    assert split([]).to_list() == []


@on_both_engines
def test_sparse_and_ragged_elements_of_datasets():
    rows = tf.ragged.constant([[1, 2], [], [3]])
    data = tf.data.Dataset.from_tensors({"r": rows, "s": rows.to_sparse()})

    @computation(tff.SequenceType(data.element_spec))
    def totals(records):
        return records.map(lambda e: (e["r"] * 2, tf.sparse.reduce_sum(e["s"])))

    ((doubled, total),) = totals(data)
    assert (doubled.to_list(), total) == ([[2, 4], [], [6]], 6)


# The rest of the language


@on_both_engines
def test_equality_compares_tensors_and_dataclasses_come_back():
    compare = computation(lambda a, b: Record(z=a == b, a=a != b), np.int32, np.int32)
    assert [compare(1, 1), compare(1, 2)] == [Record(True, False), Record(False, True)]


@on_both_engines
def test_a_loose_assert_is_not_dropped():
    @computation(np.int32)
    def checked(n):
        tf.debugging.assert_positive(n, "must be positive")
        return tf.constant(0)

    assert checked(1) == 0
    with pytest.raises(Exception, match="must be positive"):
        checked(-1)


@on_both_engines
def test_a_computation_called_in_tensorflow_code_has_fresh_variables_each_time():
    @computation(np.int32)
    def plus_hundred(n):
        return tf.Variable(100).assign_add(n)

    @computation(tff.SequenceType(np.int32))
    def outer(values):
        return values.map(plus_hundred), tf.function(lambda: plus_hundred(plus_hundred(1)))()

    assert outer([1, 2]) == ([101, 102], 201)
    assert list(tf.data.Dataset.from_tensors(5).map(plus_hundred).as_numpy_iterator()) == [105]


@on_both_engines
def test_an_optimised_loop_over_a_variable_can_be_called_in_tensorflow_code():
    @computation(tff.SequenceType(np.float32))
    def total(values):
        so_far = tf.Variable(0.0)

        @tf.function
        def add_all():
            for value in values:
                so_far.assign_add(value)
            return so_far.read_value()

        return add_all()

    block = grappler.optimise(total.to_building_block(), grappler.merged_config())
    optimised = tff.framework.ConcreteComputation.from_building_block(block)
    outer = computation(lambda values: optimised(values) + 1, tff.SequenceType(np.float32))
    assert outer([1.0, 2.0]) == 4


@on_both_engines
def test_the_global_seed_is_ignored_but_an_op_seed_starts_afresh():
    tf.random.set_seed(1)
    try:
        draw = computation(lambda: (tf.random.uniform([]), tf.random.uniform([], seed=3)))
    finally:
        tf.random.set_seed(None)
    (free, seeded), (free_again, seeded_again) = draw(), draw()
    assert free != free_again
    assert seeded == seeded_again


@on_both_engines
def test_python_callbacks_outlive_the_trace():
    @computation(np.int32)
    def run(n):
        numbers = tf.data.Dataset.from_generator(lambda: [1, 2], tf.int32, [])
        return tf.numpy_function(lambda v: -v, [n], tf.int32), numbers.reduce(0, tf.add)

    gc.collect()
    assert run(5) == (-5, 3)


@on_both_engines
def test_a_computation_may_have_no_tensors():
    assert computation(lambda nothing: nothing, ())(()) == ()


def test_a_computation_may_be_defined_under_a_graph_or_inside_a_function():
    def define():
        return computation(lambda n: tf.Variable(1).assign_add(n) == 3, np.int32)

    with tf.Graph().as_default():
        under_graph = define()
    assert [under_graph(2), under_graph(2), under_graph(1)] == [True, True, False]
    assert tf.function(lambda n: define()(n), autograph=False)(2)


@on_both_engines
def test_a_tape_differentiates_a_computation_called_under_it():
    square = computation(lambda x: x * x, np.float32)

    @computation(np.float32)
    def slope(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = square(x) + x
        return tape.gradient(y, x)

    assert slope(3.0) == 7.0


def test_a_struct_with_no_container_is_read_by_attribute_name_or_index():
    @computation(tff.StructType([("z", np.int32), ("a", [("n", np.int32), np.int32])]))
    def read(x):
        return [x.z, x["z"], x[0], x.a.n, x[1][1]]

    assert read((1, (2, 3))) == [1, 1, 1, 2, 3]
    decrement = computation(
        lambda x: tf.nest.map_structure(lambda a, b: a - b, x, {"z": 1}),
        tff.StructType([("z", np.int32)]),
    )
    assert decrement.type_signature.result.python_container is collections.OrderedDict
    assert decrement({"z": 5}) == {"z": 4}


def test_tf_computation_is_the_same_decorator():
    assert tff.tf_computation(lambda n: n + 1, np.int32)(1) == 2
    with pytest.raises(AttributeError, match=r"docs/porting\.md"):
        tff.framework.NoSuchExecutor  # noqa: B018


def test_transform_args_turns_tensors_into_numpy_in_any_container():
    result = tff.tensorflow.transform_args(
        {"a": [tf.constant(1), "text"], "b": Unsorted(tf.Variable(2), 3)}
    )
    assert result == {"a": [1, "text"], "b": Unsorted(2, 3)}
    assert isinstance(result["a"][0], np.int32)
    assert isinstance(result["b"].z, np.int32)


# What is refused


def test_a_python_loop_over_a_dataset_is_an_error_and_not_a_hang():
    with pytest.raises(TypeError, match=r"tf\.function"):
        computation(lambda values: sum(values), tff.SequenceType(np.int32))


def test_a_result_that_is_no_tensor_is_named():
    with pytest.raises(TypeError, match=r"at b\[1\] is None"):
        computation(lambda n: {"a": n, "b": (n, None)}, np.int32)


def test_a_tensor_of_an_enclosing_computation_is_refused():
    with pytest.raises(TypeError, match="belongs to another function"):
        computation(lambda n: computation(lambda: n + 1)(), np.int32)


def test_a_captured_iterator_is_refused():
    iterator = iter(tf.data.Dataset.range(3))
    with pytest.raises(TypeError, match="cannot be copied"):
        computation(lambda: next(iterator))


def test_a_federated_computation_cannot_be_called_from_tensorflow_code():
    same = tff.federated_computation(lambda n: n, np.int32)
    with pytest.raises(TypeError, match="only TensorFlow computations"):
        computation(lambda n: same(n), np.int32)


# The graph


def test_the_source_line_is_that_of_the_op_that_calls_python():
    def line_of(comp):
        return int(comp.to_building_block().source_line.removeprefix("test_tensorflow.py:"))

    def direct():
        return tf.py_function(lambda: 1, [], tf.int32)

    def generated():
        return tf.data.Dataset.from_generator(list, output_signature=tf.TensorSpec([]))

    def mapped():
        numbers = tf.data.Dataset.range(2)
        return numbers.map(lambda n: tf.numpy_function(abs, [n], tf.int64))

    assert line_of(computation(lambda: 1)) == inspect.currentframe().f_lineno
    for fn, offset in ((direct, 1), (generated, 1), (mapped, 2)):
        assert line_of(computation(fn)) == fn.__code__.co_firstlineno + offset


def busy_program():
    """Uses much of what TensorFlow numbers with a counter of the process."""
    outside = table_of(["b", "c", "a"], [1, 2, 3])
    offsets = tf.constant([1.0, 2.0])

    @computation(tff.SequenceType((np.float32, [None, 2])), np.str_)
    def train(batches, word):
        dense = keras.layers.Dense(2, kernel_initializer=keras.initializers.GlorotUniform(seed=1))
        model = keras.Sequential([keras.Input((2,)), dense, keras.layers.BatchNormalization()])

        @tf.function
        def loop():
            for batch in batches.map(lambda rows: rows + offsets).take(5):
                with tf.GradientTape() as tape, tf.device("/CPU:0"):
                    loss = tf.reduce_sum(model(batch, training=True))
                    if loss > 0:
                        loss *= 2
                dense.kernel.assign_sub(tape.gradient(loss, dense.kernel))

        loop()
        return dense.kernel, outside.lookup(word)

    return train


@pytest.mark.slow
def test_another_process_traces_the_same_bytes(tmp_path):
    script = f"import {__name__} as t; print(t.to_bytes(t.busy_program()).hex())"
    other = processes.run_forked(["-c", script], tmp_path)
    assert bytes.fromhex(other) == to_bytes(busy_program())


def test_the_same_program_gives_the_same_bytes_with_nothing_of_the_process():
    first, second = busy_program(), busy_program()
    assert to_bytes(first) == to_bytes(second)
    graph = graph_of(first)
    nodes = list(canonical.all_nodes(graph.graph_def))
    assert graph.initialize_op == ""
    assert not any(node.device or node.op in ("Switch", "HashTableV2") for node in nodes)
    assert not any("transpose_a" in n.attr and not n.attr["transpose_a"].b for n in nodes)
    assert sum(node.op == "Placeholder" for node in nodes) == 2
