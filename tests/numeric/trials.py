"""Compares generated programs with eager TensorFlow, in each way that a program can run.

python -m tests.numeric.trials FIRST_SEED LAST_SEED

A trial is many programs side by side in one round, since compiling and exporting a round costs far
more than one program does. Each row of a result has a place of its own in the round's total.
"""

import collections
import functools
import random
import sys
import tempfile

import numpy as np
import tensorflow as tf

import beam_pipelines
import mapreduce
import tfbackend as tff
from tests.kernels import Summed
from tests.numeric import programs
from tests.numeric.programs import WIDTH, Reach
from tests.rewrites.trials import small_regions

PROGRAMS = 25
ENGINES = ("call", "regions", "form", "run", "SavedModel")
_TOLERANCE = 1e-5
_NUDGE = 4 * np.finfo(np.float32).eps


class Trial:
    """The programs and clients of one seed."""

    def __init__(self, seed, size=PROGRAMS):
        rng = random.Random(seed)
        self.seed = seed
        self.style = ("reduce", "tensor", "map", "reduce", "loop")[seed % 5]
        reach = Reach.NEVER if self.style == "tensor" else rng.choice([*Reach, Reach.NEVER])
        self.batch_size = rng.choice([2, 3, 5])
        lengths = [self.batch_size] * 3 if self.style == "tensor" else [1, 7, 0, rng.randint(2, 6)]
        self.total = sum(lengths)
        rows = programs.generate_rows(rng, self.total, reach is not Reach.WITHOUT_NAN)
        self.clients = [
            collections.OrderedDict(id=ids.astype(np.int32), x=rows[ids])
            for ids in np.split(np.arange(self.total), np.cumsum(lengths)[:-1])
        ]
        self.programs, self.expected = [], []
        while len(self.programs) < size:
            program = programs.generate(rng, reach)
            try:
                self.expected.append(self._eagerly(program))
            except LookupError:  # An op has no gradient.
                continue
            self.programs.append(program)

    def _eagerly(self, program, nudge=None):
        batches = (
            client["x"][start : start + self.batch_size]
            for client in self.clients
            for start in range(0, len(client["x"]), self.batch_size)
        )
        return np.concatenate([program(tf.constant(batch), nudge) for batch in batches])

    def work(self, data):
        def placed(batch):
            results = tf.concat([program(batch["x"]) for program in self.programs], 1)
            return tf.math.unsorted_segment_sum(results, batch["id"], self.total)

        if self.style == "tensor":
            return placed(data)
        batches, zero = (
            data.batch(self.batch_size),
            tf.zeros([self.total, WIDTH * len(self.programs)]),
        )
        if self.style == "map":
            return batches.map(_as_it_is(placed)).reduce(zero, tf.add)
        if self.style == "reduce":
            return batches.reduce(zero, _as_it_is(lambda total, batch: total + placed(batch)))
        iterator, count = iter(batches), tf.cast(batches.cardinality(), tf.int32)
        step = _as_it_is(lambda i, total: (i + 1, total + placed(iterator.get_next())))
        return tf.while_loop(lambda i, _: i < count, step, (0, zero))[1]

    @functools.cached_property
    def summed(self):
        rows = [self.batch_size] if self.style == "tensor" else []
        record = collections.OrderedDict(
            id=tff.TensorType(np.int32, rows), x=tff.TensorType(np.float32, [*rows, WIDTH])
        )
        return Summed(self.work, record if rows else tff.SequenceType(record))

    @functools.cached_property
    def package(self):
        return mapreduce.Package.from_process(self.summed.computation)

    def _values(self):
        if self.style == "tensor":
            return self.clients
        return [
            [collections.OrderedDict(id=i, x=x) for i, x in zip(c["id"], c["x"], strict=True)]
            for c in self.clients
        ]

    def result(self, engine, folder):
        if engine == "call":
            return self.summed(self._values())
        if engine == "regions":
            summed = self.summed.on_new_engine()
            summed.kernel.xla_blocker = "left to the plain loop"
            with small_regions():
                return summed(self._values())
        if engine == "form":
            total = self.summed.computation
            one_round = tff.federated_computation(
                lambda state, data: (state, total(data)),
                tff.FederatedType(np.int32, tff.SERVER),
                total.type_signature.parameter,
            )
            form = mapreduce.get_map_reduce_form_for_computation(one_round)
            message = form.prepare(0)
            return sum(tf.nest.flatten(form.work(data, message)[0])[0] for data in self._values())
        if engine == "run":
            clients = {f"c{number}": data for number, data in enumerate(self._values())}
            options = ["--runner=inline"]
            xla = None if self.seed % 4 == 0 else False  # The call has tried XLA's kernel.
            return beam_pipelines.run_rounds(
                self.package, clients, 1, f"{folder}/run", pipeline_options=options, xla=xla
            ).output()
        mapreduce.export_saved_model(self.package, f"{folder}/model")
        work = tf.saved_model.load(f"{folder}/model").signatures["work"]
        uploads = (work(data_id=client["id"], data_x=client["x"]) for client in self.clients)
        return sum(tf.nest.flatten(upload)[0].numpy() for upload in uploads)

    def disagreements(self, engines=ENGINES):
        """A line for each program and engine with a wrong result."""
        for engine in engines:
            with tempfile.TemporaryDirectory() as folder, np.errstate(all="ignore"):
                results = np.split(self.result(engine, folder), len(self.programs), axis=1)
                found = [self._wrong(index, got) for index, got in enumerate(results)]
            for program, wrong in zip(self.programs, found, strict=True):
                if wrong:
                    yield f"seed {self.seed}, {engine}, {self.style}: {program}: {wrong}"

    def _without_huge_terms(self, index, value):
        def replaced(t):
            return tf.where(tf.math.is_finite(t) & (tf.abs(t) > 1e29), value, t)

        return self._eagerly(self.programs[index], replaced)

    def _wrong(self, index, got):
        """A difference is excused if errors in the last bits of inexact ops could cause it."""
        wanted = self.expected[index]
        is_wrong = ~_close(got, wanted, 0)
        if is_wrong.any():  # Whether a sum of huge terms overflows depends on their order.
            spoilt, spared = (self._without_huge_terms(index, value) for value in (np.nan, 0.0))
            is_wrong &= _close(spoilt, spared, 0)
        rng = np.random.default_rng(0)

        def nudge(tensor):
            return tensor * (1 + rng.uniform(-_NUDGE, _NUDGE, tensor.shape).astype(np.float32))

        for _ in range(20):
            if not is_wrong.any():
                return None
            nudged = self._eagerly(self.programs[index], nudge)
            slack = np.where(_close(nudged, wanted, 0), 0, 4 * abs(nudged - wanted))
            is_wrong &= ~_close(got, wanted, np.nan_to_num(slack, nan=0, posinf=0))
            is_wrong &= ~_close(got, nudged, 0)
        if not is_wrong.any():
            return None
        row, column = np.argwhere(is_wrong)[0]
        x = np.concatenate([client["x"] for client in self.clients])[row]
        return f"{got[row, column]!s}, not {wanted[row, column]!s}, in column {column} of {x}"


def _as_it_is(function):
    return tf.autograph.experimental.do_not_convert(function)


def _close(got, wanted, slack):
    is_near = np.isfinite(wanted) & (abs(got - wanted) <= slack + _TOLERANCE * abs(wanted))
    return is_near | (got == wanted) | (np.isnan(got) & np.isnan(wanted))


def main(first, last):
    counts = collections.Counter()
    for seed in range(first, last + 1):
        trial = Trial(seed)
        for line in trial.disagreements():
            counts["disagreements"] += 1
            print(line)
        counts["programs"] += len(trial.programs)
        counts["answered by XLA alone"] += len(trial.programs) * trial.summed.ran_on_xla_alone()
        print(f"after seed {seed}: {dict(counts)}", flush=True)
    return int(counts["disagreements"] > 0)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
