"""The fine-tuning example, on the real model. `make test-slow` downloads it beforehand."""

import csv
import importlib
import json
import pathlib
import runpy
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf

import beam_pipelines
import mapreduce
import tfbackend as tff
from tfbackend.tools import main

EXAMPLES = pathlib.Path(__file__).parents[2] / "examples"
MODEL_BYTES = 90_868_376  # Of its model.safetensors.

# From the model's tokenizer.json, run by the `tokenizers` library. Less the first and last token.
TOKENS = {
    " ": [],
    "Café ÉCOLE naïve İstanbul straße": [7668, 12431, 15743, 9960, 2358, 27807],
    "東京は晴れ": [1879, 1755, 1672, 100, 1688],
    "한국어": [1469, 30006, 30021, 29991, 30014, 30020, 29999, 30008],
    "a\u200bb\x00c\xa0d\te\u2028f\x85g": [5925, 1040, 1041, 1042, 2290],
    "ok 🙂 x🙂y": [7929, 100, 100],
    "unaffable don't $5.00": [14477, 20961, 3468, 2123, 1005, 1056, 1002, 1019, 1012, 4002],
    "##ing #": [1001, 1001, 13749, 1001],
    "a" * 100: [13360, *[11057] * 48, 2050],
    "a" * 101: [100],
    "word " * 300: [2773] * 126,
}
# The first entries of the mean token vector, from Xenova/all-MiniLM-L6-v2 under ONNX Runtime.
VECTORS = {
    "": [-0.75649, 0.30746, -0.01622, -0.07009],
    "Before we proceed any further, hear me speak.": [0.15663, -0.14446, 0.08054, -0.13113],
    "Speak, speak.": [0.24387, 0.27703, 0.14294, -0.23565],
}


@pytest.fixture
def example(monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)  # Only the cache is read.
    monkeypatch.syspath_prepend(EXAMPLES)
    return importlib.import_module("fine_tune_text")


@pytest.mark.slow
def test_tokens_and_vectors_equal_the_models_own(example):
    encoder = example.bert.load(example.MODEL)
    ids = encoder.get_layer("tokenizer")(tf.constant(list(TOKENS))).numpy()
    assert [row[row > 0].tolist() for row in ids] == [[101, *row, 102] for row in TOKENS.values()]
    vectors = encoder(tf.constant(list(VECTORS)))
    np.testing.assert_allclose(vectors[:, :4], list(VECTORS.values()), atol=2e-5)


@pytest.mark.slow
def test_ten_rounds_learn_the_task_and_export_the_keras_model(example, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["support_messages.py", "."])
    runpy.run_path(str(EXAMPLES / "support_messages.py"), run_name="__main__")
    flags = "--data train.csv --client_column client --rounds 10 --clients_per_round 2 --seed 1"
    program = f"{EXAMPLES / 'fine_tune_text.py'}:process"
    assert main.main(["run", program, *flags.split(), "--out", "run"]) == 0
    run_bytes = sum(path.stat().st_size for path in tmp_path.glob("run/**/*") if path.is_file())
    assert run_bytes <= 2.5 * MODEL_BYTES

    run = beam_pipelines.load_run("run")
    mapreduce.export_saved_model(run, "model")
    with open("held_out.csv", newline="") as file:
        rows = list(csv.DictReader(file))[::3]
    texts = tf.constant([row["text"] for row in rows])
    labels = [example.LABELS.index(row["label"]) for row in rows]
    exported = tf.saved_model.load("model")
    predictions = exported.signatures["serving_default"](x=texts)["predictions"].numpy()
    assert np.mean(predictions.argmax(axis=1) == labels) > 0.9

    network = example.classifier()
    weights = tff.learning.models.ModelWeights(**run.package.get_model_weights(run.state()))
    weights.assign_weights_to(network)
    # In logs, or sure predictions would be equal whatever the weights.
    for model in (network, keras.models.load_model("model/model.keras")):
        np.testing.assert_allclose(np.log(predictions), np.log(model(texts)), atol=1e-3)


def test_a_model_or_labels_that_cannot_work_are_refused(example, tmp_path):
    with pytest.raises(FileNotFoundError, match="no folder"):
        example.classifier(str(tmp_path / "missing"))
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "gpt2"}))
    with pytest.raises(ValueError, match="not a plain BERT model"):
        example.classifier(str(tmp_path))
    with pytest.raises(ValueError, match="list of two or more"):
        example.classifier(str(tmp_path), labels="yes,no")
