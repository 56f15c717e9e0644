"""Rows get the Keras model's predictions for features made by hand, whatever the pipeline."""

import collections
import dataclasses
import functools
import json

import keras
import numpy as np
import pytest
import tensorflow as tf

import mapreduce
import tfbackend as tff
from tfbackend import errors
from tfbackend.graphs.columns import Column
from tfbackend.language import leaves
from tfbackend.learning.data_path import DataPath
from tfbackend.learning.models import conversion
from tfbackend.mapreduce import export
from tfbackend.mapreduce.local_graphs import one_graph
from tfbackend.mapreduce.row_predictions import RowPredictor, raw_signature
from tfbackend.runtime.server_function import ServerFunction

ROW = collections.OrderedDict(size=np.float32, label=np.int32, age=np.float32, kind=np.str_)
RANDOM = np.random.default_rng(0)
TABLE = {
    "size": RANDOM.normal(5, 2, 150).astype(np.float32),
    "age": RANDOM.uniform(1, 80, 150).astype(np.float32),
    "kind": RANDOM.choice([b"a", b"b", b"new"], 150).astype(object),
}
FEATURES = np.stack([TABLE["size"] / 2, np.log(TABLE["age"])], axis=1)
NETWORK = keras.Sequential([keras.Input([2]), keras.layers.Dense(3, kernel_initializer="normal")])


def example(row):
    return tf.stack([row["size"] / 2, tf.math.log(row["age"])], axis=-1), row["label"]


def model_of(network, spec):
    return tff.learning.models.from_keras_model(
        network, loss=keras.losses.MeanSquaredError(), input_spec=spec
    )


def package_of(preprocess, element, network):
    """Traces only the two graphs that a predictor reads, since training's take longest."""
    rows = tff.SequenceType(element)
    computation = tff.tensorflow.computation(preprocess, rows)
    core = conversion.core_of(model_of(network, computation.type_signature.result.element))
    parts = {
        "preprocess": DataPath(core, (computation,)).preprocess(rows),
        "predict": conversion.export_of(core).predict,
    }
    graphs = {role: one_graph(part.to_building_block(), role) for role, part in parts.items()}
    contents = whole_package().contents
    round_type = tff.FunctionType(
        [contents.round_type.parameter[0], tff.FederatedType(rows, tff.CLIENTS)],
        contents.round_type.result,
    )
    graphs = {**contents.graphs, **graphs}
    return mapreduce.Package(dataclasses.replace(contents, graphs=graphs, round_type=round_type))


def predictor_of(preprocess, element=ROW, network=NETWORK):
    return RowPredictor(package_of(preprocess, element, network))


def predict(predictor, table=TABLE, element=ROW, network=NETWORK):
    names = [list(element)[field] for field in predictor.fields]
    columns = [
        Column.of(
            row_type,
            [np.asarray(cell, object if isinstance(cell, bytes) else None) for cell in table[name]],
        )
        for name, row_type in zip(names, predictor.row_types, strict=True)
    ]
    weights = [w.numpy() for w in (*network.trainable_weights, *network.non_trainable_weights)]
    (column,) = predictor(weights, columns)
    return [column[row] for row in range(len(column))]


def checks_its_label(row):
    tf.debugging.assert_positive(row["label"])
    return example(row)


def branches(row):
    halved = tf.cond(row["size"] > 5, lambda: row["size"] / 2, lambda: row["size"] * 0.5)
    return tf.stack([halved, tf.math.log(row["age"])]), row["label"]


def squeezes(batch):
    x, y = example(batch)
    return tf.ensure_shape(tf.stack([tf.squeeze(x[:, :1]), x[:, 1]], axis=1), [None, 2]), y


def balanced(rows):
    parts = [rows.filter(lambda row, n=n: row["label"] == n).repeat() for n in range(2)]
    return tf.data.Dataset.sample_from_datasets(parts).take(64).map(example).batch(8)


def of_next_row(rows):
    pairs = tf.data.Dataset.zip(rows, rows.skip(1))
    return pairs.map(lambda row, after: (example(row)[0], after["size"])).batch(8)


def if_few(change):
    def preprocess(rows):
        is_few, examples = rows.reduce(0, lambda count, _: count + 1) < 5, rows.map(example)
        return tf.cond(is_few, lambda: change(examples), lambda: examples).batch(4)

    return preprocess


ALIGNED = {
    "repeated_if_few": if_few(lambda examples: examples.repeat(2)),
    "shuffled": lambda rows: rows.map(example).shuffle(99).repeat(3).batch(7).prefetch(2),
    "filtered_on_label": lambda rows: rows.filter(lambda r: r["label"] > 0).map(example).batch(4),
    "endless": lambda rows: rows.cache().repeat().skip(3).map(example, -1).batch(4).take(5),
    "full_batch": lambda rows: rows.shuffle(n := rows.cardinality()).map(example).batch(n),
    "mapped_by_batch": lambda rows: rows.shuffle(9).batch(4).map(example),
    "fixed_batches": lambda rows: rows.batch(8, True).map(example).map(
        lambda x, y: (tf.reshape(x, [8, 2]), y)
    ),
    "batched_again": lambda rows: rows.batch(5).map(example).unbatch().shuffle(9).batch(3),
    "rebatched": lambda rows: rows.batch(8).map(example).rebatch(3),
    "squeezed": lambda rows: rows.batch(4).map(squeezes),
    "in_a_function": tf.function(lambda rows: rows.map(tf.function(example)).shuffle(9).batch(4)),
    "label_checked": lambda rows: rows.map(checks_its_label).batch(4),
    "with_a_branch": lambda rows: rows.map(branches).batch(4),
    "zipped": lambda rows: tf.data.Dataset.zip(
        rows.map(lambda row: example(row)[0]), rows.map(lambda row: row["label"])
    ).batch(4),
    "label_of_next_row": of_next_row,
    "noisy_label": lambda rows: rows.map(lambda r: (example(r)[0], tf.random.normal([]))).batch(4),
    "enumerated": lambda rows: rows.enumerate().map(lambda _, row: example(row)).batch(4),
    "balanced": balanced,
    "named_y_first": lambda rows: rows.map(
        lambda row: collections.OrderedDict(y=row["label"], x=example(row)[0])
    ).batch(4),
    "batch_of_one_by_hand": lambda rows: rows.map(example).map(lambda x, y: (x[None], y[None])),
}  # fmt: skip


@pytest.mark.parametrize("name", ALIGNED)
def test_each_row_gets_its_own_prediction_with_no_label(name):
    predictor = predictor_of(lambda rows: ALIGNED[name](rows))
    assert (predictor.fields, predictor.takes_batches) == ((0, 2), False)
    np.testing.assert_allclose(predict(predictor), NETWORK(FEATURES), rtol=1e-4, atol=1e-6)


def centred_on_client(rows):
    total = rows.reduce(0.0, lambda total, row: total + row["size"])
    return rows.map(example).map(lambda x, y: (x - total, y)).batch(4)


def counted(rows):
    count = tf.Variable(0.0)
    return rows.map(example).map(lambda x, y: (x + count.assign_add(1.0), y)).batch(4)


def differences(rows):
    pairs = tf.data.Dataset.zip(rows.map(example), rows.map(example).skip(1))
    return pairs.map(lambda a, b: (b[0] - a[0], a[1])).batch(4)


def by_batch(change):
    return lambda rows: rows.map(example).batch(4).map(lambda x, y: (change(x), y))


def by_row(change):
    return lambda rows: rows.map(example).map(lambda x, y: (change(x), y)).batch(4)


REFUSED = {
    "all of a client's rows": centred_on_client,
    "a client's rows": if_few(lambda examples: examples.map(lambda x, y: (-x, y))),
    "keeps a count": counted,
    "random numbers": by_row(lambda x: x + tf.random.normal([2], seed=1)),
    "one example of several rows": differences,
    "several rows.": lambda rows: rows.map(example).batch(2, True).batch(4).map(
        lambda x, y: (x[:, 0] + x[:, 1], y[:, 0])
    ),
    "other rows of its batch": by_batch(lambda x: x - tf.reduce_mean(x, axis=0)),
    "other rows of": by_batch(lambda x: tf.cumsum(x, axis=0)),
    "other rows": by_batch(lambda x: x / tf.reduce_max(x)),
    "its batch": by_batch(lambda x: x / tf.cast(tf.shape(x)[0], tf.float32)),
    "FlatMapDataset": lambda rows: rows.flat_map(
        lambda row: tf.data.Dataset.from_tensors(example(row)).repeat(2)
    ).batch(4),
    "ScanDataset": lambda rows: rows.map(example).scan(
        tf.zeros([2]), lambda total, xy: (total + xy[0], (total, xy[1]))
    ).batch(4),
    "place in the dataset": lambda rows: rows.map(example).enumerate().map(
        lambda n, xy: (xy[0] * tf.cast(n, tf.float32), xy[1])
    ).batch(4),
    "different ways": lambda rows: by_row(tf.abs)(rows).concatenate(by_row(tf.negative)(rows)),
    "several examples of a row": lambda rows: rows.map(example).map(
        lambda x, y: (tf.stack([x, -x]), tf.stack([y, y]))
    ).unbatch().batch(4),
}  # fmt: skip


@pytest.mark.parametrize("cause", REFUSED)
def test_features_that_need_more_than_their_row_are_refused(cause):
    with pytest.raises(errors.InputError, match=cause):
        predictor_of(REFUSED[cause])


def test_a_map_that_drops_rows_of_a_batch_is_refused_when_it_drops_one():
    def masked(x, y):
        return tf.boolean_mask(x, x[:, 0] > 2), tf.boolean_mask(y, x[:, 0] > 2)

    with pytest.raises(errors.InputError, match=r"Dataset\.filter"):
        predict(predictor_of(lambda rows: rows.map(example).batch(4).map(masked)))


def test_real_rows_show_mixing_where_made_up_ones_are_rejected():
    def centred(batch):
        tf.debugging.assert_equal(tf.strings.regex_full_match(batch["kind"], "[a-z]+"), True)
        x = example(batch)[0] + tf.cast(tf.strings.length(batch["kind"]), tf.float32)[:, None]
        return x - tf.reduce_mean(x), batch["label"]

    predictor = predictor_of(lambda rows: rows.batch(4).map(centred))
    with pytest.raises(errors.InputError, match="other rows of its batch"):
        predict(predictor)


def test_a_vocabulary_is_applied():
    def encoded(rows):
        table = tf.lookup.StaticHashTable(
            tf.lookup.KeyValueTensorInitializer(["a", "b"], [1.0, 2.0]), default_value=-1.0
        )
        return rows.map(lambda r: ([r["size"], table.lookup(r["kind"])], r["label"])).batch(4)

    codes = [{b"a": 1.0, b"b": 2.0}.get(kind, -1.0) for kind in TABLE["kind"]]
    expected = NETWORK(np.stack([TABLE["size"], codes], axis=1))
    np.testing.assert_allclose(predict(predictor_of(encoded)), expected, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("size", [None, 4])
@pytest.mark.parametrize("rebatched", [False, True])
def test_a_program_that_takes_batches_is_given_rows(size, rebatched):
    element = collections.OrderedDict(
        (name, tff.TensorType(dtype, [size])) for name, dtype in ROW.items()
    )

    def preprocess(batches):
        return (batches.unbatch().shuffle(9).batch(3) if rebatched else batches).map(example)

    predictor = predictor_of(preprocess, element)
    assert predictor.takes_batches and predictor.row_types == (tff.TensorType(np.float32),) * 2
    np.testing.assert_allclose(predict(predictor), NETWORK(FEATURES), rtol=1e-4, atol=1e-6)


WORDS = collections.OrderedDict(words=tff.TensorType(np.int32, [None]), label=np.int32)
TEXTS = {"words": [RANDOM.integers(1, 9, n, np.int32) for n in (3, 1, 6, 2, 2, 5)]}
PADDED = {
    "longest": (lambda rows: rows.padded_batch(4), 0),
    "fixed": (lambda rows: rows.padded_batch(4, ([7], [])), 7),
    "buckets": (
        lambda rows: rows.bucket_by_sequence_length(lambda x, _: tf.size(x), [3], [4, 2]),
        0,
    ),
}


@pytest.mark.parametrize("name", PADDED)
def test_a_row_is_padded_to_a_fixed_size_but_never_to_a_neighbours(name):
    network = keras.Sequential([keras.Input([None], dtype="int32"), keras.layers.Embedding(9, 2)])
    batched, size = PADDED[name]
    predictor = predictor_of(
        lambda rows: batched(rows.map(lambda row: (row["words"], row["label"]))), WORDS, network
    )
    table = network.get_weights()[0]
    for got, words in zip(predict(predictor, TEXTS, WORDS, network), TEXTS["words"], strict=True):
        np.testing.assert_allclose(got, table[np.pad(words, (0, max(size - len(words), 0)))])


def test_text_is_vectorised_by_batch_as_in_training():
    layer = keras.layers.TextVectorization(vocabulary=["a", "b"], output_sequence_length=2)
    predictor = predictor_of(
        lambda rows: rows.batch(4).map(
            lambda b: (tf.cast(layer(b["kind"]), tf.float32), b["label"])
        )
    )
    codes = np.float32([[{b"a": 2, b"b": 3}.get(kind, 1), 0] for kind in TABLE["kind"]])
    assert predictor.fields == (3,)
    np.testing.assert_allclose(predict(predictor), NETWORK(codes), rtol=1e-4, atol=1e-6)


@functools.cache
def whole_package():
    first = tff.tensorflow.computation(lambda rows: rows.map(example), tff.SequenceType(ROW))
    second = tff.tensorflow.computation(
        lambda rows: rows.shuffle(9).batch(4), first.type_signature.result
    )
    process = tff.learning.algorithms.build_fed_sgd(
        lambda: tff.learning.models.from_keras_model(
            NETWORK,
            loss=keras.losses.SparseCategoricalCrossentropy(from_logits=True),
            input_spec=second.type_signature.result.element,
        )
    )
    for computation in (second, first):
        process = tff.simulation.compose_dataset_computation_with_learning_process(
            computation, process
        )
    return mapreduce.Package.from_process(process)


def test_a_saved_package_predicts_through_two_dataset_computations(tmp_path):
    whole_package().save(tmp_path / "package")
    predictor = RowPredictor(mapreduce.Package.load(tmp_path / "package"))
    np.testing.assert_allclose(predict(predictor), NETWORK(FEATURES), rtol=1e-4, atol=1e-6)
    assert predict(predictor, {name: cells[:0] for name, cells in TABLE.items()}) == []


def test_the_export_has_a_signature_that_takes_the_raw_columns(tmp_path):
    package = whole_package()
    state = ServerFunction(package.initialize, package.grappler_config)([])
    state = leaves.pack_value(state, package.state_type)
    columns = [["Size (cm)"], ["label"], ["2024"], ["kind"]]
    export.write(package, tmp_path / "model", state, columns)
    serve = tf.saved_model.load(str(tmp_path / "model")).signatures["serving_raw"]
    for count in (150, 1, 0):
        got = serve(Size_cm=TABLE["size"][:count], column_2024=TABLE["age"][:count])
        assert list(got) == ["predictions"]
        expected = NETWORK(FEATURES)[:count]
        np.testing.assert_allclose(got["predictions"], expected, rtol=1e-4, atol=1e-6)
    structure = json.loads((tmp_path / "model" / export.STRUCTURE).read_text())
    assert structure["columns"] == {"Size (cm)": "Size_cm", "2024": "column_2024"}


def test_the_raw_signature_joins_columns_and_names_several_outputs():
    inputs = keras.Input([2])
    outputs = {"z": keras.layers.Dense(1)(inputs), "a": keras.layers.Dense(2)(inputs)}
    network = keras.Model(inputs, outputs)
    element = collections.OrderedDict(x=tff.TensorType(np.float32, [2]), y=np.float32)

    def preprocess(rows):
        return rows.map(lambda row: (row["x"] * 3, {"z": row["y"], "a": row["y"]})).batch(4)

    package = package_of(preprocess, element, network)
    variables = [tf.Variable(weight.numpy()) for weight in network.weights]
    raw = raw_signature.build(package, variables, [["size", "age"], ["y"]])
    got = raw.function(size=TABLE["size"], age=TABLE["age"])
    expected = network(np.stack([TABLE["size"], TABLE["age"]], axis=1) * 3)
    for name in ("z", "a"):
        np.testing.assert_allclose(got[f"predictions_{name}"], expected[name], rtol=1e-4, atol=1e-4)


def test_the_raw_signature_takes_a_plain_column_for_a_field_of_one_value():
    one = tff.TensorType(np.float32, [1])

    def preprocess(rows):
        return rows.map(lambda row: (tf.concat([row["a"], row["b"]], 0), row["y"])).batch(4)

    package = package_of(preprocess, collections.OrderedDict(a=one, b=one, y=one), NETWORK)
    raw = raw_signature.build(package, [tf.Variable(w.numpy()) for w in NETWORK.weights], None)
    got = raw.function(a=FEATURES[:, 0], b=FEATURES[:, 1])["predictions"]
    np.testing.assert_allclose(got, NETWORK(FEATURES), rtol=1e-4, atol=1e-6)


def only_the_old(rows):
    return rows.filter(lambda row: (row["label"] > 0) & (row["age"] > 40))


@pytest.mark.parametrize(
    ("pipeline", "is_known"),
    [
        (lambda rows: only_the_old(rows).batch(3).map(example), True),
        (lambda rows: rows.map(example).filter(lambda x, _: tf.exp(x[1]) > 40).batch(3), True),
        (lambda rows: only_the_old(rows).concatenate(rows).map(example).batch(3), False),
    ],
)
def test_the_filters_tell_which_rows_training_would_never_see(pipeline, is_known):
    filters = predictor_of(lambda rows: pipeline(rows)).filters
    found = [filters.leave_out([np.float32(1), np.float32(age)]) for age in (30, 50)]
    assert found == [is_known, False]


def test_ragged_features_reach_the_model_a_row_at_a_time():
    def preprocess(rows):
        pairs = rows.map(lambda row: (tf.cast(row["words"], tf.float32), row["label"]))
        return pairs.ragged_batch(4)

    class Mean(keras.Model):
        def call(self, x):
            return tf.reduce_mean(x, axis=1)[:, None]

    network = Mean()
    network.built = True
    got = predict(predictor_of(preprocess, WORDS, network), TEXTS, WORDS, network)
    np.testing.assert_allclose(got, [[words.mean()] for words in TEXTS["words"]], rtol=1e-6)


def _two(tensor):
    return tf.cast(tf.reshape(tensor, [-1])[:2], tf.float32)


ENCODINGS = {
    "one_hot": lambda row: tf.one_hot(tf.strings.to_hash_bucket_fast(row["kind"], 2), 2),
    "compared": lambda row: tf.cast(row["kind"] == ["a", "new"], tf.float32),
    "parsed": lambda row: tf.io.decode_csv(tf.as_string(row["age"]) + ",", [[0.0], [7.0]]),
    "split": lambda row: _two(tf.strings.length(tf.strings.split(row["kind"] + " of it"))),
    "bucketed": lambda row: _two(tf.searchsorted([3.0, 6.0], [row["size"], row["age"]])),
    "centred": lambda row: (pair := example(row)[0]) - tf.reduce_mean(pair),
    "sorted": lambda row: tf.sort([row["age"], row["size"], 5.0])[1:],
    "keyed_noise": lambda row: tf.random.stateless_uniform([2], [tf.cast(row["age"], tf.int32), 1]),
}


@pytest.mark.parametrize("name", ENCODINGS)
def test_features_equal_those_of_eager_tf_data(name):
    def preprocess(rows):
        return rows.map(lambda r: (tf.ensure_shape(ENCODINGS[name](r), [2]), r["label"])).batch(150)

    rows = tf.data.Dataset.from_tensor_slices(TABLE | {"label": np.zeros(150, np.int32)})
    ((x, _),) = preprocess(rows)
    np.testing.assert_allclose(predict(predictor_of(preprocess)), NETWORK(x), rtol=1e-4, atol=1e-5)
