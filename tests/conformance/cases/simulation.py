"""tff.simulation: composing dataset computations, client data and the training loop."""

import asyncio

import numpy as np
import tensorflow as tf

from tests.conformance.support import OD, clients, f32, linear_model, raises, server, sig, train


def _counting(tff):
    return tff.tensorflow.computation(lambda n: tf.data.Dataset.range(n), np.int64)


def _grand_total(tff, datasets):
    local = tff.tensorflow.computation(
        lambda d: d.reduce(np.int64(0), lambda a, b: a + b), tff.SequenceType(np.int64)
    )
    return tff.federated_sum(tff.federated_map(local, datasets))


def _datasets(tff, element=np.int64):
    return clients(tff, tff.SequenceType(element))


def _running_total(tff):
    add = tff.tensorflow.computation(lambda a, b: a + b, np.int64, np.int64)

    @tff.federated_computation(server(tff, np.int64), _datasets(tff))
    def step(state, data):
        total = _grand_total(tff, data)
        return tff.federated_map(add, (state, total)), OD(total=total)

    return tff.templates.IterativeProcess(
        tff.federated_computation(lambda: tff.federated_value(np.int64(0), tff.SERVER)), step
    )


def _client_data(tff):
    return tff.simulation.datasets.TestClientData(
        {
            "bo": OD(x=f32([1, 0], [0, 1], [1, 1]), y=f32([2], [-1], [1])),
            "al": OD(x=f32([2, 1]), y=f32([3])),
        }
    )


def _fed_avg(tff):
    return tff.learning.algorithms.build_weighted_fed_avg(
        linear_model(tff), tff.learning.optimizers.build_sgdm(0.1)
    )


def case_compose_with_computation(tff):
    compose = tff.simulation.compose_dataset_computation_with_computation
    alone = compose(
        _counting(tff), tff.federated_computation(lambda d: _grand_total(tff, d), _datasets(tff))
    )

    @tff.federated_computation(
        server(tff, np.int32), OD(weights=clients(tff, np.float32), data=_datasets(tff))
    )
    def body(tag, inputs):
        return OD(
            tag=tag, weight=tff.federated_sum(inputs.weights), total=_grand_total(tff, inputs.data)
        )

    nested = compose(_counting(tff), body)
    return OD(
        sig=[sig(alone), sig(nested)],
        alone=alone([3, 5]),
        nested=nested(7, OD(weights=[1.0, 2.0], data=[4, 0])),
    )


def case_compose_errors(tff):
    compose = tff.simulation.compose_dataset_computation_with_computation

    def body(*types):
        return tff.federated_computation(lambda arg: arg, tff.StructType(list(types)))

    fine = body(server(tff, np.int32), _datasets(tff))
    return OD(
        not_a_dataset=raises(
            TypeError, compose, tff.tensorflow.computation(lambda n: n, np.int64), fine
        ),
        no_parameter=raises(
            TypeError, compose, tff.tensorflow.computation(lambda: tf.data.Dataset.range(2)), fine
        ),
        two_matches=raises(
            TypeError, compose, _counting(tff), body(_datasets(tff), _datasets(tff))
        ),
        other_element=raises(TypeError, compose, _counting(tff), body(_datasets(tff, np.float32))),
        no_sequence=raises(TypeError, compose, _counting(tff), body(clients(tff, np.int64))),
        python_function=raises(TypeError, compose, tf.data.Dataset.range, fine),
        classes=[
            issubclass(tff.simulation.SequenceTypeNotAssignableError, TypeError),
            issubclass(tff.simulation.SequenceTypeNotFoundError, TypeError),
        ],
    )


def case_compose_with_iterative_process(tff):
    compose = tff.simulation.compose_dataset_computation_with_iterative_process
    process = compose(_counting(tff), _running_total(tff))
    first = process.next(process.initialize(), [3, 4])
    return OD(
        is_process=isinstance(process, tff.templates.IterativeProcess),
        sig=sig(process.next),
        rounds=[first, process.next(first[0], [10])],
        not_a_process=raises(TypeError, compose, _counting(tff), process.next),
    )


def case_compose_with_learning_process(tff):
    data, original = _client_data(tff).preprocess(lambda d: d.batch(2)), _fed_avg(tff)
    process = tff.simulation.compose_dataset_computation_with_learning_process(
        data.dataset_computation, original
    )
    return OD(
        is_process=isinstance(process, tff.learning.templates.LearningProcess),
        takes=str(process.next.type_signature.parameter[1]),
        by_id=train(process, ["al", "bo"]),
        by_dataset=train(original, [data.create_tf_dataset_for_client(c) for c in ("al", "bo")]),
    )


def case_compose_keeps_learning_process_attributes(tff):
    data = _client_data(tff).preprocess(lambda d: d.batch(2))
    compose = tff.simulation.compose_dataset_computation_with_learning_process
    process = compose(data.dataset_computation, _fed_avg(tff))
    weights = tff.learning.models.ModelWeights((f32([1], [2]), f32(3)), (f32(4),))
    state = process.set_model_weights(process.initialize(), weights)
    hparams = process.get_hparams(state)
    hparams["finalizer"]["learning_rate"] = 0.5
    state = process.set_hparams(state, hparams)
    return OD(
        weights=process.get_model_weights(state),
        finalizer=process.get_hparams(state)["finalizer"],
        trained=process.get_model_weights(process.next(state, ["al"]).state),
        wrong_element=raises(TypeError, compose, _counting(tff), _fed_avg(tff)),
    )


def case_test_client_data(tff):
    data = _client_data(tff)
    return OD(
        ids=data.client_ids,
        is_client_data=isinstance(data, tff.simulation.datasets.ClientData),
        spec=OD(
            (k, [s.dtype.name, s.shape.as_list()]) for k, s in data.element_type_structure.items()
        ),
        dataset=data.create_tf_dataset_for_client("al"),
        sig=sig(data.dataset_computation),
        computed=data.dataset_computation("bo"),
        sizes=sorted(len(list(d)) for d in data.datasets()),
        pooled=sorted(float(e["y"][0]) for e in data.create_tf_dataset_from_all_clients(seed=1)),
        unknown=raises(Exception, data.create_tf_dataset_for_client, "cy"),
    )


def case_client_data_from_function(tff):
    data = tff.simulation.datasets.ClientData.from_clients_and_tf_fn(
        ["1", "2", "3", "4"],
        lambda name: tf.data.Dataset.range(tf.strings.to_number(name, tf.int64)),
    )
    doubled = data.preprocess(lambda d: d.map(lambda n: 2 * n).batch(2))
    kept, held = tff.simulation.datasets.ClientData.train_test_client_split(
        data, num_test_clients=1, seed=0
    )
    return OD(
        direct=doubled.create_tf_dataset_for_client("3"),
        sig=sig(doubled.dataset_computation),
        computed=doubled.dataset_computation("3"),
        split=[len(kept.client_ids), len(held.client_ids)],
        everyone=sorted(kept.client_ids + held.client_ids),
    )


def case_uniform_sampling(tff):
    sample = tff.simulation.build_uniform_sampling_fn(list("abcdefgh"), random_seed=3)
    again = tff.simulation.build_uniform_sampling_fn(list("abcdefgh"), random_seed=3)
    return OD(
        size=len(set(sample(1, 5))),
        repeatable=list(sample(2, 5)) == list(again(2, 5)),
        varies=len({tuple(sample(n, 5)) for n in range(6)}) > 1,
        whole=sorted(str(c) for c in sample(0, 8)),
        too_many=raises(ValueError, sample, 0, 9),
    )


def case_run_training_process(tff):
    process = tff.simulation.compose_dataset_computation_with_iterative_process(
        _counting(tff), _running_total(tff)
    )
    manager, loop = tff.program.MemoryReleaseManager(), asyncio.new_event_loop()
    asyncio.set_event_loop(loop)
    try:
        state = tff.simulation.run_training_process(
            process,
            lambda n: [n, n + 2],
            3,
            evaluation_fn=lambda s, data: OD(score=s + data),
            evaluation_selection_fn=np.int64,
            rounds_per_evaluation=2,
            metrics_managers=[manager],
        )
    finally:
        asyncio.set_event_loop(None)
        loop.close()
    return OD(
        state=state,
        released=[
            [n, OD((k, "time" if "seconds" in k else v) for k, v in metrics.items())]
            for n, metrics in manager.values().items()
        ],
    )
