import asyncio
from collections import OrderedDict

import numpy as np
import pytest

import tfbackend as tff
from tfbackend import storage

run = tff.simulation.run_training_process
add = tff.tensorflow.computation(lambda a, b: a + b, np.int32, np.int32)


@tff.federated_computation(
    tff.FederatedType(np.int32, tff.SERVER), tff.FederatedType(np.int32, tff.CLIENTS)
)
def step(state, data):
    total = tff.federated_sum(data)
    return tff.federated_map(add, (state, total)), OrderedDict(total=total)


PROCESS = tff.templates.IterativeProcess(
    tff.federated_computation(lambda: tff.federated_value(0, tff.SERVER)), step
)


@pytest.mark.parametrize("in_bucket", [False, True])
def test_a_resumed_loop_redoes_unsaved_rounds_and_logs_none_twice(tmp_path, in_bucket, s3):
    folder = s3.new_folder() if in_bucket else tmp_path
    log = storage.join(folder, "metrics.csv")
    selected = []

    def select(round_number):
        selected.append(round_number)
        return [round_number, 10]

    def train(rounds):
        return run(
            PROCESS,
            select,
            rounds,
            program_state_manager=tff.program.FileProgramStateManager(folder),
            rounds_per_saving_program_state=2,
            metrics_managers=[tff.program.CSVFileReleaseManager(log)],
        )

    assert [train(3), train(6), train(6)] == [36, 81, 81]
    assert selected == [1, 2, 3, 3, 4, 5, 6]
    table = np.genfromtxt(storage.read_bytes(log).splitlines(), delimiter=",", names=True)
    assert table["total"].tolist() == [11, 12, 13, 14, 15, 16]


def test_inside_a_running_event_loop():
    memory = tff.program.MemoryReleaseManager()

    async def cell():
        loop = asyncio.get_running_loop()
        state = run(
            PROCESS,
            lambda n: [n],
            4,
            evaluation_fn=lambda state, data: {"score": state * data},
            evaluation_selection_fn=lambda n: n + 1,
            rounds_per_evaluation=3,
            metrics_managers=iter([memory]),
        )
        assert asyncio.get_event_loop() is loop
        return state

    assert asyncio.run(cell()) == 10
    scores = {n: metrics.get("evaluation/score") for n, metrics in memory.values().items()}
    assert scores == {0: 0, 1: None, 2: None, 3: 24, 4: None}


def test_bad_arguments():
    with pytest.raises(ValueError, match="at least 1"):
        run(PROCESS, list, 1, rounds_per_evaluation=0)
    with pytest.warns(UserWarning, match="Nothing is evaluated"):
        run(PROCESS, list, 0, evaluation_fn=dict)
    only_state = tff.federated_computation(lambda s, d: s, *step.type_signature.parameter)
    with pytest.raises(TypeError, match="the state and the metrics"):
        run(tff.templates.IterativeProcess(PROCESS.initialize, only_state), lambda n: [n], 1)


def test_uniform_sampling():
    build = tff.simulation.build_uniform_sampling_fn
    seeded = build(list("abcdefgh"), random_seed=3)
    assert [seeded(n, 3) for n in (2, 0)] == [list("gad"), list("fca")]  # As in TFF 0.87.
    assert build(range(10**6))(0, 5) != build(range(10**6))(0, 5)
    assert build([("a", 1)], replace=True)(0, 2) == [("a", 1)] * 2
    with pytest.raises(ValueError, match="Cannot draw 9 of 8"):
        seeded(0, 9)
