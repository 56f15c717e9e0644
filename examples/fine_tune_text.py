"""Fine-tunes a pretrained text model with LoRA, on a table of (client, text, label).

    python examples/support_messages.py messages
    tfbackend run examples/fine_tune_text.py:process --data messages/train.csv \\
        --client_column client --clients_per_round 4 --rounds 10 --eval_every 5 --out tuned \\
        --eval examples/fine_tune_text.py:evaluation --eval_data messages/held_out.csv
    tfbackend export tuned --out tuned_model

The export takes raw text, and gives each label's probability. docs/fine_tuning.md has more.
"""

from collections.abc import Sequence
from typing import Any

import bert
import keras
import numpy as np
import tensorflow as tf

import tfbackend as tff

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
LABELS = ("refund", "repair", "replacement")
BATCH = 8


def classifier(model: str = MODEL, rank: int = 8, labels: Sequence[Any] = LABELS) -> keras.Model:
    """The frozen encoder, with LoRA on its queries and values, under a new head."""
    if isinstance(labels, str) or len(labels) < 2:
        raise ValueError(
            f"labels is a list of two or more, such as {list(LABELS)}, not {labels!r}."
        )
    encoder = bert.load(model)
    for layer in encoder.layers:
        if rank and layer.name.endswith((".query", ".value")):
            layer.enable_lora(rank)  # Freezes the kernel, and adds its two trainable factors.
            layer.bias.trainable = False
        else:
            layer.trainable = False
    head = keras.layers.Dense(len(labels), "softmax", kernel_initializer="zeros", name="head")
    return keras.Model(encoder.input, head(encoder.output), name="classifier")


def process(
    model: str = MODEL, rank: int = 8, labels: Sequence[Any] = LABELS, learning_rate: float = 0.003
) -> Any:
    """The training process. `model` is a folder or a name on the hub. Rank 0 is the head alone."""
    fed_avg = tff.learning.algorithms.build_weighted_fed_avg(
        lambda: _with_loss(classifier(model, rank, labels)),
        client_optimizer_fn=tff.learning.optimizers.build_adam(learning_rate),
    )
    return _over_rows(fed_avg, labels)


def evaluation(model: str = MODEL, rank: int = 8, labels: Sequence[Any] = LABELS) -> Any:
    """The evaluation process, for `tfbackend run --eval`."""
    fed_eval = tff.learning.algorithms.build_fed_eval(
        lambda: _with_loss(classifier(model, rank, labels))
    )
    return _over_rows(fed_eval, labels)


def _with_loss(network: keras.Model) -> Any:
    return tff.learning.models.from_keras_model(
        network,
        loss=keras.losses.SparseCategoricalCrossentropy(),
        input_spec=(tf.TensorSpec([None], tf.string), tf.TensorSpec([None], tf.int64)),
        metrics=[keras.metrics.SparseCategoricalAccuracy(name="accuracy")],
    )


def _over_rows(learning_process: Any, labels: Sequence[Any]) -> Any:
    """Makes the process take a client's rows as they are in the table."""

    @tff.tensorflow.computation(tff.SequenceType({"text": np.str_, "label": np.str_}))
    def make_batches(rows: tf.data.Dataset) -> tf.data.Dataset:
        # With no index for other labels, one that is not listed is an error.
        index = keras.layers.StringLookup(vocabulary=list(map(str, labels)), num_oov_indices=0)
        return (
            rows.shuffle(1000).batch(BATCH).map(lambda rows: (rows["text"], index(rows["label"])))
        )

    compose = tff.simulation.compose_dataset_computation_with_learning_process
    return compose(make_batches, learning_process)
