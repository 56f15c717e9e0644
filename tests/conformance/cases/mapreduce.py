"""tff.backends.mapreduce: state initialization and the three deployment forms."""

import numpy as np
import tensorflow as tf

from tests.conformance.support import (
    OD,
    both_groupings,
    clients,
    dataset,
    distribute_aggregate_round,
    f32,
    i32,
    plain,
    raises,
    secure,
    server,
    sig,
    walk,
)

PIECES = (
    "prepare",
    "work",
    "zero",
    "accumulate",
    "merge",
    "report",
    "secure_sum_bitwidth",
    "secure_sum_max_input",
    "secure_modular_sum_modulus",
    "update",
)


def _tf(tff, fn):
    return tff.tensorflow.computation(fn)


def _oneof(tff, comp):
    return tff.framework.serialize_computation(comp).WhichOneof("computation")


def _form(tff, comp):
    return tff.backends.mapreduce.get_map_reduce_form_for_computation(comp)


def _initialize(tff):
    ramp = tff.tensorflow.computation(lambda: tf.range(3.0) * 2.0 + 1.0)

    @tff.federated_computation
    def initialize():
        weights = tff.federated_eval(ramp, tff.SERVER)
        return tff.federated_zip(
            OD(
                weights=weights,
                norm=tff.federated_map(_tf(tff, lambda w: tf.norm(w)), weights),
                round=tff.federated_value(0, tff.SERVER),
            )
        )

    return initialize


def _initial_state(tff, *args, **kwargs):
    comp = tff.backends.mapreduce.get_state_initialization_computation(
        _initialize(tff), *args, **kwargs
    )
    return OD(
        sig=sig(comp),
        oneof=_oneof(tff, comp),
        computation=isinstance(comp, tff.Computation),
        value=plain(tff, comp()),
    )


def _threshold_round(tff):
    """Counts readings above a threshold and moves the threshold to the mean reading."""

    @tff.tensorflow.computation(tff.SequenceType(np.float32), np.float32)
    def survey(readings, threshold):
        above, total, count = readings.reduce(
            (0, 0.0, 0.0),
            lambda s, x: (s[0] + tf.cast(x > threshold, tf.int32), s[1] + x, s[2] + 1.0),
        )
        return OD(above=above, mean=tf.math.divide_no_nan(total, count), count=count)

    @tff.federated_computation(
        server(tff, OD(threshold=np.float32, round=np.int32)),
        clients(tff, tff.SequenceType(np.float32)),
    )
    def one_round(state, readings):
        local = tff.federated_map(survey, (readings, tff.federated_broadcast(state.threshold)))
        new_state = OD(
            threshold=tff.federated_mean(local.mean, local.count),
            round=tff.federated_map(_tf(tff, lambda n: n + 1), state.round),
        )
        return tff.federated_zip(new_state), tff.federated_zip(
            OD(above=tff.federated_sum(local.above))
        )

    data = [dataset(v, np.float32) for v in ([1, 5, 9], [], [2, 7])]
    return one_round, OD(threshold=4.0, round=0), data


def _secure_round(tff):
    @tff.federated_computation(server(tff, np.int32), clients(tff, (np.int32, [2])))
    def one_round(state, votes):
        shifted = tff.federated_map(
            _tf(tff, lambda v, k: v + k), (votes, tff.federated_broadcast(state))
        )
        return state, tff.federated_zip(
            OD(
                open=tff.federated_sum(votes),
                bits=tff.federated_secure_sum_bitwidth(shifted, 12),
                bounded=tff.federated_secure_sum(votes, 50),
                modular=tff.backends.mapreduce.federated_secure_modular_sum(shifted, 16),
            )
        )

    return one_round, 1, [i32(3, 9), i32(4, 8), i32(0, 7)]


def _int_round(tff, body):
    return tff.federated_computation(body, server(tff, np.int32), clients(tff, np.int32))


def _feedback_round(tff):
    """Broadcasts an aggregate, so it needs two trips to the clients."""
    return _int_round(
        tff,
        lambda s, x: (
            s,
            tff.federated_sum(
                tff.federated_map(
                    _tf(tff, lambda a, b: a * b), (x, tff.federated_broadcast(tff.federated_sum(x)))
                )
            ),
        ),
    )


def case_state_initialization(tff):
    return _initial_state(tff)


def case_state_initialization_with_grappler_override(tff):
    config = tf.compat.v1.ConfigProto()
    options = config.graph_options.rewrite_options
    options.constant_folding = options.OFF
    before = config.SerializeToString()
    return OD(
        result=_initial_state(tff, config), config_untouched=config.SerializeToString() == before
    )


def case_state_initialization_without_grappler(tff):
    config = tf.compat.v1.ConfigProto()
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    return _initial_state(tff, grappler_config=config)


def case_state_initialization_errors(tff):
    get = tff.backends.mapreduce.get_state_initialization_computation
    return OD(
        parameter=raises(
            TypeError, get, tff.federated_computation(lambda s: s, server(tff, np.int32))
        ),
        unplaced=raises(TypeError, get, tff.tensorflow.computation(lambda: 1)),
        at_clients=raises(
            TypeError, get, tff.federated_computation(lambda: tff.federated_value(1, tff.CLIENTS))
        ),
        unzipped=raises(
            TypeError, get, tff.federated_computation(lambda: [tff.federated_value(1, tff.SERVER)])
        ),
    )


def case_form_properties(tff):
    comp, _, _ = _threshold_round(tff)
    form, lines = _form(tff, comp), []
    form.summary(print_fn=lines.append)
    return OD(
        type=sig(form),
        labels=[form.server_state_label, form.client_data_label],
        kinds=sorted({_oneof(tff, getattr(form, name)) for name in PIECES}),
        prepare_takes=str(form.prepare.type_signature.parameter),
        work_takes=str(form.work.type_signature.parameter[0]),
        work_outputs=len(form.work.type_signature.result),
        update_gives=[str(t) for t in form.update.type_signature.result],
        secure=form.securely_aggregates_tensors,
        summary=[line.split(":")[0].strip() for line in lines],
    )


def case_form_round(tff):
    comp, state, data = _threshold_round(tff)
    return OD(direct=comp(state, data), form=both_groupings(tff, _form(tff, comp), state, data))


def case_form_secure_sums(tff):
    comp, state, data = _secure_round(tff)
    form = _form(tff, comp)
    return OD(
        secure=form.securely_aggregates_tensors, rounds=both_groupings(tff, form, state, data)
    )


def case_form_multiple_broadcasts(tff):
    def body(state, x):
        first = tff.federated_broadcast(state)
        second = tff.federated_broadcast(tff.federated_map(_tf(tff, lambda n: n * n), state))
        mixed = tff.federated_map(_tf(tff, lambda v, a, b: v * a + b), (x, first, second))
        return tff.federated_sum(mixed), tff.federated_zip(
            (tff.federated_min(mixed), tff.federated_sum(second))
        )

    return both_groupings(tff, _form(tff, _int_round(tff, body)), 3, [1, 2, 4])


def case_form_without_broadcast(tff):
    comp = _int_round(tff, lambda s, x: (tff.federated_max(x), s))
    return both_groupings(tff, _form(tff, comp), 3, [1, 9, 4])


def case_form_without_aggregation(tff):
    comp = _int_round(
        tff,
        lambda s, x: (
            tff.federated_map(_tf(tff, lambda n: n + 1), s),
            tff.federated_value((), tff.SERVER),
        ),
    )
    return both_groupings(tff, _form(tff, comp), 3, [1, 2])


def case_form_custom_aggregate(tff):
    top = tff.TensorType(np.int32, [2])
    keep = tff.tensorflow.computation(
        lambda best, x: tf.math.top_k(tf.concat([best, [x]], 0), 2).values, top, np.int32
    )
    join = tff.tensorflow.computation(
        lambda a, b: tf.math.top_k(tf.concat([a, b], 0), 2).values, top, top
    )
    gap = tff.tensorflow.computation(lambda best: best[0] - best[1], top)
    comp = _int_round(tff, lambda s, x: (s, tff.federated_aggregate(x, i32(0, 0), keep, join, gap)))
    return both_groupings(tff, _form(tff, comp), 0, [4, 17, 9, 12])


def case_form_back_to_computation(tff):
    results = OD()
    for name, build in (("open", _threshold_round), ("secure", _secure_round)):
        comp, state, data = build(tff)
        rebuilt = tff.backends.mapreduce.get_computation_for_map_reduce_form(_form(tff, comp))
        with secure(tff):
            results[name] = OD(
                parameter=str(rebuilt.type_signature.parameter),
                value=plain(tff, rebuilt(state, data)),
            )
    return results


def case_form_built_by_hand(tff):
    comp, nothing = tff.tensorflow.computation, tff.tensorflow.computation(lambda: ())
    add = comp(lambda a, b: a + b, np.int32, np.int32)
    pieces = {
        "prepare": comp(lambda s: 2 * s, np.int32),
        "work": comp(lambda x, c: (x * c, (), (), ()), np.int32, np.int32),
        "zero": comp(lambda: 0),
        "accumulate": add,
        "merge": add,
        "report": comp(lambda a: -a, np.int32),
        "secure_sum_bitwidth": nothing,
        "secure_sum_max_input": nothing,
        "secure_modular_sum_modulus": nothing,
        "update": comp(lambda s, totals: (s + 1, totals[0]), np.int32, (np.int32, (), (), ())),
    }
    signature = _int_round(tff, lambda s, x: (s, s)).type_signature
    build = tff.backends.mapreduce.MapReduceForm
    rebuilt = tff.backends.mapreduce.get_computation_for_map_reduce_form(build(signature, **pieces))
    with secure(tff):
        value = plain(tff, rebuilt(5, [1, 2]))
    changes = OD(
        mistyped_zero={"zero": comp(lambda: 0.0)},
        short_work={"work": comp(lambda x, c: (x,), np.int32, np.int32)},
        not_tensorflow={"report": tff.federated_computation(lambda a: a, np.int32)},
    )
    return OD(
        value=value,
        **{k: raises(TypeError, build, signature, **{**pieces, **v}) for k, v in changes.items()},
    )


def case_form_refusals(tff):
    mapreduce = tff.backends.mapreduce
    check, get = (
        mapreduce.check_computation_compatible_with_map_reduce_form,
        lambda c: _form(tff, c),
    )
    pick = tff.tensorflow.computation(lambda s, key: s + key, np.int32, np.int32)
    selecting = tff.federated_computation(
        lambda s, keys: (
            s,
            tff.federated_sum(
                tff.federated_map(
                    _tf(tff, lambda d: d.reduce(0, lambda a, b: a + b)),
                    tff.federated_select(keys, s, s, pick),
                )
            ),
        ),
        server(tff, np.int32),
        clients(tff, (np.int32, [1])),
    )
    fine = _int_round(tff, lambda s, x: (s, tff.federated_sum(x)))
    check(fine)
    return OD(
        two_trips=[raises(ValueError, fn, _feedback_round(tff)) for fn in (check, get)],
        select=raises(ValueError, get, selecting),
        one_result=raises(TypeError, get, _int_round(tff, lambda s, x: s)),
        one_parameter=raises(
            TypeError, get, tff.federated_computation(lambda s: (s, s), server(tff, np.int32))
        ),
        not_a_computation=raises(TypeError, get, len),
        config=raises(TypeError, mapreduce.get_map_reduce_form_for_computation, fine, "aggressive"),
    )


def case_broadcast_form(tff):
    @tff.federated_computation(server(tff, (np.float32, [2])), clients(tff, np.float32))
    def personalise(model, scale):
        unit = tff.federated_map(_tf(tff, lambda v: v / tf.norm(v)), model)
        return tff.federated_map(
            _tf(tff, lambda v, k: v * k), (tff.federated_broadcast(unit), scale)
        )

    form = tff.backends.mapreduce.get_broadcast_form_for_computation(personalise)
    rebuilt = tff.backends.mapreduce.get_computation_for_broadcast_form(form)
    context = form.compute_server_context(f32(3, 4))
    return OD(
        labels=[form.server_data_label, form.client_data_label],
        kinds=[_oneof(tff, form.compute_server_context), _oneof(tff, form.client_processing)],
        by_hand=[form.client_processing(context, k) for k in (1.0, 10.0)],
        sig=sig(rebuilt),
        rebuilt=rebuilt(f32(3, 4), [1.0, 10.0]),
    )


def case_broadcast_form_refusals(tff):
    get = tff.backends.mapreduce.get_broadcast_form_for_computation
    swapped = tff.federated_computation(
        lambda x, s: x, clients(tff, np.int32), server(tff, np.int32)
    )
    return OD(
        aggregates=raises(
            ValueError,
            get,
            _int_round(
                tff,
                lambda s, x: tff.federated_map(
                    _tf(tff, lambda a, b: a + b), (x, tff.federated_broadcast(tff.federated_sum(x)))
                ),
            ),
        ),
        result_at_server=raises(TypeError, get, _int_round(tff, lambda s, x: s)),
        swapped=raises(TypeError, get, swapped),
    )


def case_distribute_aggregate_form(tff):
    comp, state, data = _threshold_round(tff)
    form = tff.backends.mapreduce.get_distribute_aggregate_form_for_computation(comp)
    rebuilt = tff.backends.mapreduce.get_computation_for_distribute_aggregate_form(form)

    def intrinsics(piece):
        return sorted(
            {
                n.uri
                for n in walk(piece.to_building_block())
                if isinstance(n, tff.framework.Intrinsic)
            }
        )

    def placements(piece):
        return [p for p in ("SERVER", "CLIENTS") if p in sig(piece)]

    return OD(
        type=sig(form),
        down=intrinsics(form.server_to_client_broadcast),
        up=intrinsics(form.client_to_server_aggregation),
        placements=[
            placements(p) for p in (form.server_prepare, form.client_work, form.server_result)
        ],
        by_hand=distribute_aggregate_round(tff, form, state, data),
        rebuilt=plain(tff, rebuilt(state, data)),
    )


def case_distribute_aggregate_form_secure_and_refusals(tff):
    get = tff.backends.mapreduce.get_distribute_aggregate_form_for_computation
    comp, state, data = _secure_round(tff)
    form = get(comp)
    with secure(tff):
        value = distribute_aggregate_round(tff, form, state, data)
    return OD(
        value=value,
        two_trips=raises(ValueError, get, _feedback_round(tff)),
        one_result=raises(TypeError, get, _int_round(tff, lambda s, x: s)),
    )
