"""Computations serialized by TFF 0.87.0 load, run and compile."""

import numpy as np

from tests.conformance.support import (
    OD,
    both_groupings,
    clients,
    dataset,
    distribute_aggregate_round,
    f32,
    from_bytes,
    i32,
    load_wire,
    plain,
    secure,
    sig,
)


def _form(tff, name):
    return tff.backends.mapreduce.get_map_reduce_form_for_computation(load_wire(tff, name))


def case_tensor_program(tff):
    comp = load_wire(tff, "standardise")
    return OD(sig=sig(comp), value=comp(f32([1, 5], [3, 5]), floor=0.25))


def case_datasets(tff):
    reduce, source = load_wire(tff, "dataset_reduce"), load_wire(tff, "dataset_source")
    records = [OD(amount=2.0, valid=True), OD(amount=9.0, valid=False), OD(amount=0.5, valid=True)]
    return OD(
        sig=[sig(reduce), sig(source)],
        reduced=plain(tff, reduce(records)),
        produced=[plain(tff, element) for element in source(3)],
    )


def case_variables(tff):
    comp = load_wire(tff, "variables")
    return [comp(10), comp(10), comp(0), comp(80)]


def case_lookup_table_inside_new_program(tff):
    count = load_wire(tff, "lookup_table")
    total = tff.federated_computation(
        lambda words: tff.federated_sum(tff.federated_map(count, words)),
        clients(tff, (np.str_, [None])),
    )
    return OD(
        alone=count(np.array(["blue", "pink", "blue"])),
        federated=total([np.array(["red"]), np.array(["red", "green", "grey"])]),
    )


def case_results_use_default_containers(tff):
    return OD(
        named=load_wire(tff, "dataset_reduce")([OD(amount=1.0, valid=True)]),
        unnamed=load_wire(tff, "broadcast_mean")(0.0, [2.0]),
    )


def case_literals(tff):
    comp = load_wire(tff, "literals")
    return OD(sig=sig(comp), value=plain(tff, comp()))


def case_broadcast_mean(tff):
    comp = load_wire(tff, "broadcast_mean")
    form = tff.backends.mapreduce.get_distribute_aggregate_form_for_computation(comp)
    return OD(
        sig=sig(comp),
        direct=plain(tff, comp(1.0, [0.0, 4.0, 5.0])),
        distribute_aggregate=distribute_aggregate_round(tff, form, 1.0, [0.0, 4.0, 5.0]),
    )


def case_aggregate(tff):
    values = [1, 5, 2, 9, 3]
    return OD(
        direct=plain(tff, load_wire(tff, "aggregate")(0, values)),
        form=both_groupings(tff, _form(tff, "aggregate"), 0, values),
    )


def case_secure_sum(tff):
    values = [i32(20, 1), i32(7, 2), i32(0, 11)]
    with secure(tff):
        direct = plain(tff, load_wire(tff, "secure_sum")(0, values))
    return OD(direct=direct, form=both_groupings(tff, _form(tff, "secure_sum"), 0, values))


def case_select_and_closure(tff):
    return OD(
        select=load_wire(tff, "select")(np.array(["a", "b", "c"]), [i32(2, 0), i32(1, 1)]),
        closure=load_wire(tff, "closure")(7, [dataset([1, 2]), dataset([])]),
    )


def case_written_back_unchanged(tff):
    results = OD()
    for name in ("variables", "literals", "secure_sum", "closure"):
        comp = load_wire(tff, name)
        proto = tff.framework.serialize_computation(comp)
        tree = tff.framework.ComputationBuildingBlock.from_proto(proto)
        again = from_bytes(tff, tree.proto.SerializeToString())
        results[name] = OD(kind=type(tree).__name__, sig=sig(again), same=tree.proto == proto)
    return results
