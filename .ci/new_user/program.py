"""Learns a taxi tariff, with settings from modules beside this file."""

import keras
import numpy as np
from mapreduce.settings import BATCH_SIZE

import tfbackend as tff
from tools import LEARNING_RATE

ride = {"km": np.float32, "fare": np.float32}


@tff.tensorflow.computation(tff.SequenceType(ride))
def batches(rides):
    return rides.map(lambda ride: ([ride["km"]], [ride["fare"]])).batch(BATCH_SIZE)


def model():
    return tff.learning.models.from_keras_model(
        keras.Sequential([keras.Input([1]), keras.layers.Dense(1)]),
        loss=keras.losses.MeanSquaredError(),
        input_spec=batches.type_signature.result.element,
    )


sgd = tff.learning.optimizers.build_sgdm(LEARNING_RATE)
fed_avg = tff.learning.algorithms.build_weighted_fed_avg(model, client_optimizer_fn=sgd)
process = tff.simulation.compose_dataset_computation_with_learning_process(batches, fed_avg)
