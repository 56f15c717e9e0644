"""tff.program and tff.learning.programs: references, data sources, releases and `train_model`."""

import asyncio
import collections
import datetime
import glob
import tempfile

import numpy as np
import tensorflow as tf

from tests.conformance import support
from tests.conformance.support import OD, clients, dataset, f32, plain, raises, server, sig

Pair = collections.namedtuple("Pair", "left right")


def _run(tff, coroutine):
    backend = tff.backends.native.create_async_local_cpp_execution_context()
    with tff.framework.get_context_stack().install(tff.program.NativeFederatedContext(backend)):
        return asyncio.run(coroutine)


def _released(tff, wrap, *values):
    memory = tff.program.MemoryReleaseManager()
    manager = wrap(memory)
    for key, value in enumerate(values):
        asyncio.run(manager.release(value, key=key))
    return [[key, value] for key, value in memory.values().items()]


def case_references(tff):
    program = tff.program
    total = tff.tensorflow.computation(lambda d: d.reduce(0, tf.add), tff.SequenceType(np.int32))
    add = tff.tensorflow.computation(lambda a, b: a + b, np.int32, np.int32)
    source = program.DatasetDataSource([dataset([1, 2]), dataset([3]), dataset([4, 5])])
    ids = program.ClientIdDataSource(["b", "a"])

    @tff.federated_computation(server(tff, np.int32), source.federated_type)
    def step(state, data):
        part = tff.federated_sum(tff.federated_map(total, data))
        return Pair(tff.federated_map(add, (state, part)), tff.federated_zip(OD(part=part)))

    spread = tff.federated_computation(tff.federated_broadcast, server(tff, np.int32))

    async def main():
        program.check_in_federated_context()
        state, iterator, memory = 0, source.iterator(), program.MemoryReleaseManager()
        for number in range(3):
            state, metrics = output = step(state, iterator.select(3))
            await memory.release(metrics, key=number)
        return OD(
            is_reference=isinstance(state, program.NativeValueReference),
            reference_type=sig(metrics["part"]),
            state=await state.get_value(),
            output=await program.materialize_value([output, "text", None]),
            released=list(memory.values().values()),
            at_clients=raises(ValueError, spread, 1),
        )

    restored = program.ClientIdDataSourceIterator.from_bytes(ids.iterator().to_bytes())
    checked = [server(tff, np.int32), clients(tff, np.int32), step.type_signature.result]
    checked += [step.type_signature, tff.SequenceType(np.int32)]
    return OD(
        run=_run(tff, main()),
        outside=raises(ValueError, program.check_in_federated_context),
        at_server=[program.contains_only_server_placed_data(each) for each in checked],
        source_types=[str(source.federated_type), str(ids.federated_type)],
        restored=[restored == ids.iterator(), sorted(restored.select(2)), restored.select(0)],
        bad_counts=[raises(ValueError, restored.select, k) for k in (None, -1, 3)],
        no_clients=raises(ValueError, program.DatasetDataSource, []),
        mixed=raises(ValueError, program.DatasetDataSource, [dataset([1]), dataset([[1]])]),
    )


def case_release_wrappers(tff):
    program = tff.program
    value = OD(a=[1, 2, 3], b=OD(c=4, d=()), e=Pair(5, [6, 7]))

    def filtered(keeps):
        return _released(tff, lambda m: program.FilteringReleaseManager(m, keeps), value)

    def twice_delayed(memory):
        return program.GroupingReleaseManager(
            [program.DelayedReleaseManager(memory, 6), program.PeriodicReleaseManager(memory, 3)]
        )

    return OD(
        everything=filtered(lambda path: True),
        nothing=filtered(lambda path: False),
        some=filtered(lambda path: path in [("a", 1), ("e", "left"), ("e", "right", 1)]),
        half_a_pair=raises(Exception, filtered, lambda path: path == ("e", "left")),
        timed=_released(tff, twice_delayed, *"abcdefg"),
        bad=[
            raises(ValueError, program.GroupingReleaseManager, []),
            raises(ValueError, program.DelayedReleaseManager, program.MemoryReleaseManager(), 0),
            raises(ValueError, program.PeriodicReleaseManager, program.MemoryReleaseManager(), 0),
        ],
    )


def case_files(tff):
    value = OD(loss=0.5, on=True, more=[np.int64(3), f32(1, 2, 2, 4.5)], same=f32(7, 7), text="a")
    with tempfile.TemporaryDirectory() as folder:
        board = tff.program.TensorBoardReleaseManager(folder)
        asyncio.run(board.release(value, key=3))
        asyncio.run(board.release(2.0, key=4))
        del board
        (path,) = glob.glob(f"{folder}/events.out.tfevents.*")
        events = [
            [each.tag, event.step, each.metadata.plugin_data.plugin_name, each.tensor]
            for event in tf.compat.v1.train.summary_iterator(path)
            for each in event.summary.value
        ]
        models = tff.program.SavedModelFileReleaseManager(folder)
        asyncio.run(models.release(1, key="a"))
        asyncio.run(models.release(Pair(value["more"], ({"x": "text"}, 0.5, None)), key="a"))
        return OD(
            events=[[*e[:3], tf.make_ndarray(e[3])] for e in sorted(events, key=lambda e: e[0])],
            value=asyncio.run(models.get_value("a")),
            loaded=plain(tff, tf.saved_model.load(f"{folder}/release_a")()),
            missing=raises(Exception, asyncio.run, models.get_value("b")),
        )


def case_train_model(tff):
    program, programs, algorithms = tff.program, tff.learning.programs, tff.learning.algorithms
    model = support.linear_model(tff)
    training = algorithms.build_weighted_fed_avg(model, tff.learning.optimizers.build_sgdm(0.1))
    training, evaluation = support.deployed(training), algorithms.build_fed_eval(model)
    datasets = support.regression_clients()

    class InTurn(program.FederatedDataSourceIterator, program.FederatedDataSource):
        federated_type = program.DatasetDataSource(datasets).federated_type

        def __init__(self, position=0):
            self.position = position

        def iterator(self):
            return InTurn()

        def select(self, k=None):
            self.position += 1
            return [datasets[(self.position + i) % 3] for i in range(k)]

        def to_bytes(self):
            return b"%d" % self.position

        @classmethod
        def from_bytes(cls, buffer):
            return cls(int(buffer))

    models, metrics, totals, rounds = (program.MemoryReleaseManager() for _ in range(4))
    names, verdicts = [], iter([False, True])

    async def train(folder, total_rounds):
        states = program.FileProgramStateManager(f"{folder}/train")
        await programs.train_model(
            train_process=training,
            train_data_source=InTurn(),
            train_per_round_clients=2,
            train_total_rounds=total_rounds,
            should_discard_round=lambda output: next(verdicts, False),
            program_state_manager=states,
            model_output_manager=models,
            train_metrics_manager=metrics,
            evaluation_manager=programs.EvaluationManager(
                InTurn(),
                totals,
                lambda name: program.FileProgramStateManager(f"{folder}/{name}"),
                lambda name: names.append(name) or (evaluation, rounds),
                cohort_size=2,
                duration=datetime.timedelta(0),
            ),
            evaluation_periodicity=2,
        )
        return await states.get_versions()

    def by_round(manager):
        return [(int(key), value) for key, value in sorted(manager.values().items())]

    with tempfile.TemporaryDirectory() as folder:
        versions = [_run(tff, train(folder, total_rounds)) for total_rounds in (3, 4)]
    return OD(
        versions=versions,
        names=names,
        models=[[key, state.global_model_weights] for key, state in models.values().items()],
        metrics=[[key, list(m), m["model_metrics"]] for key, m in by_round(metrics)],
        totals=[[key, plain(tff, value)] for key, value in by_round(totals)],
        rounds=[[key, plain(tff, value)] for key, value in by_round(rounds)],
    )
