"""What a model and its saved copy must agree on, in a form that passes between processes."""

import numpy as np
import tensorflow as tf

import tfbackend as tff
from tests.learning.small_models import algorithms, client, fed_avg


def numbers(model_fn):
    """Two seeded rounds of FedAvg and an evaluation, with the types and the weights' names."""
    clients = [client(0, 6, batch=3), client(1, 4)]
    process, evaluation = fed_avg(model_fn), algorithms.build_fed_eval(model_fn)
    seeded = tff.backends.native.create_sync_local_cpp_execution_context(seed=1, xla=False)
    with tff.framework.get_context_stack().install(seeded):
        state = process.initialize()
        for _ in range(2):
            state, trained = process.next(state, clients)
        start = evaluation.set_model_weights(evaluation.initialize(), state.global_model_weights)
        values = tf.nest.flatten((state, trained, evaluation.next(start, clients).metrics))
    export = process.model_export
    return {
        "values": np.concatenate(list(map(np.ravel, values))).tolist(),
        "types": [str(process.next.type_signature), str(export.predict.type_signature)],
        "model": [export.keras_config, repr(export.weight_tree)],
    }
