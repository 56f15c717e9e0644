import json
import pathlib
import subprocess
import sys
from collections import OrderedDict

import keras
import numpy as np
import pytest
import tensorflow as tf

import beam_pipelines
import mapreduce
import tfbackend as tff
from tests import doc_pages, processes
from tests.learning import small_models
from tests.mapreduce import programs
from tests.mapreduce.programs import local
from tfbackend import errors, storage
from tfbackend.language.intrinsics import at_clients

(DRIVER,) = [
    block.code
    for block in doc_pages.blocks(doc_pages.ROOT / "docs" / "export.md")
    if block.comment == "file: driver.py"
]
INLINE = {"pipeline_options": ["--runner=inline"]}
CLIENTS = dict(zip("abc", small_models.cohort(), strict=True))


def driver_for(program, path, config=None):
    mapreduce.export_saved_model(mapreduce.Package.from_process(program, config), path)
    namespace = {}
    exec(DRIVER, namespace)
    return namespace["Driver"](str(path))


def values(tensors):
    return {name: tensor.numpy().tolist() for name, tensor in tensors.items()}


def structure(path):
    return json.loads((path / "assets.extra" / "structure.json").read_text())


def test_each_piece_of_each_stage_has_a_signature(tmp_path):
    driver = driver_for(programs.spread(), tmp_path)
    pieces = ["prepare", "work", "zero", "accumulate", "merge", "report"]
    assert set(driver.model.signatures) == {
        "initialize", *pieces, *(f"{piece}_2" for piece in pieces), "update"
    }  # fmt: skip
    result = driver.run_round(driver.initialize(), [{"data": x} for x in (1.0, 2.0, 3.0)])
    assert values(result) == {"state": 2, "output_mean": 2, "output_squares": 2}
    assert structure(tmp_path)["output"] == {"mean": "output_mean", "squares": "output_squares"}


def test_secure_sums_are_checked_and_their_bounds_are_given(tmp_path):
    driver = driver_for(programs.process(0, programs.secure_round()), tmp_path)

    def run(*data):
        return values(driver.run_round({"state": 0}, [{"data": value} for value in data]))

    assert values(driver.call("secure_sum_max_input", {})) == {"bound_0": 255}
    assert values(driver.call("secure_modular_sum_modulus", {})) == {"bound_0": 7}
    assert (run(255, 255, 255)["output_bounded"], run(5, 4)["output_modular"]) == (765, 2)
    for outside in (256, -1):
        with pytest.raises(tf.errors.InvalidArgumentError, match="must be from 0 to"):
            run(1, outside)


def test_fields_are_never_swapped(tmp_path):
    driver = driver_for(programs.swapped_fields(), tmp_path)
    result = driver.run_round(driver.initialize(), [{"data_a": [1.0, 2.0], "data_b": [10.0, 0.0]}])
    assert values(result) == {"state_b": 20, "state_a": 9, "output_z": 20, "output_y": 9}
    with pytest.raises(tf.errors.InvalidArgumentError, match="equally long"):
        driver.run_round(driver.initialize(), [{"data_a": [1.0, 2.0], "data_b": [10.0]}])


@pytest.mark.parametrize("config", [None, programs.BYPASS], ids=["optimised", "bypassed"])
def test_tables_need_no_vocabulary_file(tmp_path, config):
    (tmp_path / "words.txt").write_text("red\ngrün\nblue\n", "utf-8")
    driver = driver_for(programs.word_ids(tmp_path / "words.txt"), tmp_path / "model", config)
    (tmp_path / "words.txt").unlink()
    result = driver.run_round(
        driver.initialize(), [{"data": ["grün", "red", "pink"]}, {"data": ["red"]}]
    )
    assert values(result) == {"output_0": [2, 1, 0, 1], "output_1": [0, 1, 2, 1]}


def test_names_that_are_no_identifiers_stay_distinct(tmp_path):
    names = ["a b", "a/b", "A_b", "é"]
    record = OrderedDict((name, np.int32) for name in names)
    total = tff.federated_computation(lambda x: tff.federated_sum(x), at_clients(record))
    driver, found = driver_for(total, tmp_path), structure(tmp_path)
    result = values(
        driver.run_round({}, [{found["data"][name]: n for n, name in enumerate(names)}])
    )
    assert [result[found["output"][name]] for name in names] == [0, 1, 2, 3]


def test_a_random_sequence_of_any_shape_is_carried_to_the_next_stage(tmp_path):
    @local(tff.SequenceType(tff.TensorType(np.int64, [None, None])))
    def perturb(images):
        noise = tf.random.uniform([], 1, 1000, tf.int64)
        return images.map(lambda image: image + noise)

    total = local(lambda images: images.reduce(np.int64(0), lambda s, x: s + tf.reduce_sum(x)))

    @tff.federated_computation(at_clients(perturb.type_signature.parameter))
    def twice(images):
        noisy = tff.federated_map(perturb, images)
        first = tff.federated_sum(tff.federated_map(total, noisy))
        shift = local(lambda images, by: images.map(lambda image: image + 0 * by))
        again = tff.federated_map(shift, (noisy, tff.federated_broadcast(first)))
        return tff.federated_zip((first, tff.federated_sum(tff.federated_map(total, again))))

    client = {
        "data": [1, 2, 3, 4, 5],
        "data_splits": [0, 4, 5],
        "data_shapes": [2, 2, 1, 1],
        "data_shape_splits": [0, 2, 4],
    }
    first, second = values(driver_for(twice, tmp_path).run_round({}, [client])).values()
    assert first == second and first > 15 and first % 5 == 0


@pytest.mark.parametrize("stays_a_variable", [False, True])
def test_local_variables_stay_apart_and_start_afresh(tmp_path, stays_a_variable):
    @local(tff.SequenceType(np.int32))
    def in_variables(rows):
        total, count = tf.Variable(0), tf.Variable(0)
        rows.reduce(0, lambda _, row: total.assign_add(row) + count.assign_add(1))
        if stays_a_variable:  # The lowering has no rule for this op.
            tf.raw_ops.ResourceCountUpTo(resource=count.handle, limit=9, T=tf.int32)
        return total.read_value(), count.read_value() - int(stays_a_variable)

    program = tff.federated_computation(
        lambda rows: tff.federated_sum(tff.federated_map(in_variables, rows)),
        at_clients(tff.SequenceType(np.int32)),
    )
    result = driver_for(program, tmp_path).run_round({}, [{"data": [1, 2]}, {"data": [10]}])
    assert values(result) == {"output_0": 13, "output_1": 3}


def test_each_call_draws_afresh(tmp_path):
    draw = local(lambda x: tf.random.uniform([], 0, 2**60, tf.int64), np.int32)
    program = tff.federated_computation(
        lambda x: tff.federated_max(tff.federated_map(draw, x)), at_clients(np.int32)
    )
    driver = driver_for(program, tmp_path)
    assert len({int(driver.call("work", {"data": 0})["upload_0"]) for _ in range(3)}) == 3


def test_a_run_without_a_model_exports_its_state(tmp_path):
    run = beam_pipelines.run_rounds(
        programs.spread(), {"a": 1.0, "b": 3.0}, 2, tmp_path / "run", **INLINE
    )
    mapreduce.export_saved_model(run.path, tmp_path / "model")
    signatures = (model := tf.saved_model.load(str(tmp_path / "model"))).signatures
    assert model and [values(signatures[name]()) for name in ("initialize", "state")] == [
        {"state": 0},
        {"state": 4},
    ]


def test_out_replaces_only_an_export(tmp_path):
    package = mapreduce.Package.from_process(programs.process(0, programs.secure_round()))
    for _ in range(2):
        mapreduce.export_saved_model(package, tmp_path / "ours")
    tf.saved_model.save(tf.Module(), str(tmp_path / "theirs"))
    before = storage.file_sizes(tmp_path / "theirs")
    with pytest.raises(errors.InputError, match="left as it is"):
        mapreduce.export_saved_model(package, tmp_path / "theirs")
    assert storage.file_sizes(tmp_path / "theirs") == before


def test_a_model_trained_on_one_batch_size_serves_any(tmp_path):
    spec = (tf.TensorSpec([4, 2], tf.float32), tf.TensorSpec([4, 1], tf.float32))
    process = small_models.fed_avg(lambda: small_models.wrap(small_models.linear_network(), spec))
    package = mapreduce.Package.from_process(process)
    mapreduce.export_saved_model(package, tmp_path, process.initialize())
    model = tf.saved_model.load(str(tmp_path))
    served = model.signatures["serving_default"](x=tf.ones([3, 2]))
    assert values(served) == {"predictions": [[0.375]] * 3}


def test_a_model_with_several_inputs_and_a_layer_that_keras_cannot_rebuild(tmp_path, caplog):
    class Difference(keras.layers.Layer):
        def call(self, inputs):
            return inputs[0] - inputs[1]

    def model_fn():
        inputs = {name: keras.Input([1], name=name) for name in "ba"}
        dense = keras.layers.Dense(1, kernel_initializer="ones")
        network = keras.Model(inputs, dense(Difference()([inputs["b"], inputs["a"]])))
        column = tf.TensorSpec([None, 1], tf.float32)
        return small_models.wrap(network, (OrderedDict(b=column, a=column), column))

    process = small_models.fed_avg(model_fn)
    mapreduce.export_saved_model(
        mapreduce.Package.from_process(process), tmp_path, process.initialize()
    )
    model = tf.saved_model.load(str(tmp_path))
    served = model.signatures["serving_default"](x_a=tf.ones([2, 1]), x_b=tf.fill([2, 1], 5.0))
    assert values(served) == {"predictions": [[4], [4]]}
    assert not (tmp_path / "model.keras").exists()


WITH_TENSORFLOW_ALONE = """if True:
    import json, sys
    for name in ("tfbackend", "mapreduce", "beam_pipelines", "apache_beam"):
        sys.modules[name] = None  # Importing it now fails.
    import keras, tensorflow as tf
    from driver import Driver

    given = json.load(open("given.json"))
    driver = Driver("round")
    state = driver.initialize()
    for _ in range(3):
        state = driver.run_round(state, given["clients"])
    model, network = tf.saved_model.load("model"), keras.models.load_model("model/model.keras")
    serve = model.signatures["serving_default"]
    batches = [tf.reshape(tf.constant(x, tf.float32), [-1, 2]) for x in given["batches"]]
    found = {
        "state": {name: tensor.numpy().tolist() for name, tensor in state.items()},
        "served": [serve(x=x)["predictions"].numpy().tolist() for x in batches],
        "keras": network(batches[-1]).numpy().tolist(),
    }
    json.dump(found, open("found.json", "w"))
"""
BATCHES = tuple(np.random.default_rng(0).normal(size=(size, 2)) for size in (0, 1, 7))


def build_network():
    layers = [keras.layers.Dense(3, "tanh"), keras.layers.BatchNormalization(momentum=0.5)]
    return keras.Sequential([keras.Input([2]), *layers, keras.layers.Dense(1)])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("export")
    keras.utils.set_random_seed(0)
    process = programs.keras_fed_avg(build_network)
    run = beam_pipelines.run_rounds(process, CLIENTS, 3, folder / "run")
    mapreduce.export_saved_model(run.package, folder / "round")
    mapreduce.export_saved_model(run, folder / "model")
    return folder


@pytest.fixture(scope="module")
def found(folder):
    def as_tensors(batches):
        splits = np.cumsum([0, *(len(y) for _, y in batches)]).tolist()
        x, y = (np.concatenate(column).tolist() for column in zip(*batches, strict=True))
        return {"data_0": x, "data_0_splits": splits, "data_1": y, "data_1_splits": splits}

    given = {
        "clients": list(map(as_tensors, CLIENTS.values())),
        "batches": [batch.tolist() for batch in BATCHES],
    }
    (folder / "given.json").write_text(json.dumps(given))
    (folder / "driver.py").write_text(DRIVER)
    command = processes.fresh_python(WITH_TENSORFLOW_ALONE)
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr[-3000:]
    return json.loads((folder / "found.json").read_text())


def expected_predictions(folder):
    run = beam_pipelines.load_run(folder / "run")
    weights, network = run.state()["global_model_weights"], build_network()
    trained = [*weights["trainable"], *weights["non_trainable"]]
    for variable, value in zip(
        network.trainable_weights + network.non_trainable_weights, trained, strict=True
    ):
        variable.assign(value)
    return [network(batch.astype(np.float32)).numpy() for batch in BATCHES]


@pytest.mark.slow
def test_the_driver_in_the_manual_gets_beams_state(folder, found):
    names = structure(folder / "round")["state"]
    state = tf.nest.map_structure(lambda name: np.array(found["state"][name]), names)
    small_models.assert_close(state, beam_pipelines.load_run(folder / "run").state())


def test_the_trained_model_predicts_the_same_at_any_batch_size(folder, found):
    expected = expected_predictions(folder)
    served = [np.reshape(batch, [-1, 1]) for batch in found["served"]]
    small_models.assert_close([*served, np.array(found["keras"])], [*expected, expected[-1]])


@pytest.mark.slow
def test_saved_model_cli_calls_both(folder):
    def call(model, signature, inputs):
        cli = pathlib.Path(sys.executable).with_name("saved_model_cli")
        flags = [f"--dir={model}", "--tag_set=serve", f"--signature_def={signature}"]
        flags += [f"--input_exprs={inputs}", f"--outdir={model}_out"]
        processes.run_forked([cli, "run", *flags], folder)
        return folder / f"{model}_out"

    served = call("model", "serving_default", f"x={BATCHES[-1].tolist()}")
    small_models.assert_close(np.load(served / "predictions.npy"), expected_predictions(folder)[-1])
    driver_for(programs.swapped_fields(), folder / "fields")
    worked = call("fields", "work", "data_a=[1,2];data_b=[3,4];message_0=1;message_1=1")
    assert [np.load(worked / f"upload_{n}.npy") for n in range(2)] == [7, 3]
