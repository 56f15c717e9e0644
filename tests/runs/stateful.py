"""Programs with state at the clients, and what they compute, in plain Python."""

import functools
from collections import OrderedDict

import numpy as np
import tensorflow as tf

import tfbackend as tff
from tests.rounds import programs
from tfbackend.rounds import cohorts

MODULUS = 1_000_003
OWN = OrderedDict(
    digest=np.int64,
    sums=tff.TensorType(np.int64, [None]),
    note=np.str_,
    visits=tff.TensorType(np.float32, [2]),
)
STATE = OrderedDict(total=programs.TOTAL, own=tff.FederatedType(OWN, tff.CLIENTS))


@functools.cache
def diary():
    """Each value depends on all earlier rounds and their order, so none can be lost or repeated."""

    @tff.federated_computation
    def initialize():
        first = OrderedDict(
            digest=np.int64(7), sums=np.int64([]), note="", visits=np.float32([0, 10])
        )
        return OrderedDict(
            total=tff.federated_value(np.int64(1), tff.SERVER),
            own=tff.federated_value(first, tff.CLIENTS),
        )

    @tff.tensorflow.computation(OWN, np.int64, np.int64)
    def visit(own, total, value):
        return OrderedDict(
            digest=(31 * own["digest"] + total + value) % MODULUS,
            sums=tf.concat([own["sums"], [total]], 0),
            note=own["note"] + "é",
            visits=own["visits"] + 1,
        )

    update = tff.tensorflow.computation(lambda a, b: (3 * a + b) % MODULUS, np.int64, np.int64)

    @tff.federated_computation(STATE, programs.NUMBERS)
    def next_fn(state, values):
        value = tff.federated_map(programs.checked_sum, values)
        own = tff.federated_map(visit, (state.own, tff.federated_broadcast(state.total), value))
        digests = tff.federated_sum(own.digest)
        total = tff.federated_map(update, (state.total, digests))
        return OrderedDict(total=total, own=own), digests

    return tff.templates.IterativeProcess(initialize, next_fn)


def simulate(data_by_round, clients_per_round=None, seed=1):
    """The server's total and every client's state, after `diary` has had those rounds."""
    total, states = 1, {}
    for number, data in enumerate(data_by_round, 1):
        ids, digests = sorted(data), 0
        for index in cohorts.Sampling(clients_per_round, seed).cohort(len(ids), number):
            client = ids[index]
            if min(data[client]) < 0:
                continue
            digest, sums, note, visits = states.get(client, (7, [], "", [0, 10]))
            digest = (31 * digest + total + sum(data[client])) % MODULUS
            states[client] = (digest, [*sums, total], note + "é", [v + 1 for v in visits])
            digests += digest
        total = (3 * total + digests) % MODULUS
    return total, states


def held_by(run, number=None):
    """What a run of `diary` holds, in the form of `simulate`."""
    return run.state(number)["total"], {
        client: (own["digest"], own["sums"].tolist(), own["note"].decode(), own["visits"].tolist())
        for client, own in run.client_state(number).items()
    }


def process(first, member, step):
    """A process whose whole state is at the clients. `step(state, data)` is the round."""
    state_type = tff.FederatedType(member, tff.CLIENTS)
    return tff.templates.IterativeProcess(
        tff.federated_computation(first),
        tff.federated_computation(step, state_type, programs.NUMBERS),
    )
