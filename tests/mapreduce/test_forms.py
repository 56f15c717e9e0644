import dataclasses
from collections import OrderedDict

import numpy as np
import pytest
import tensorflow as tf

import mapreduce
import tfbackend as tff
from tests.conformance import support
from tests.mapreduce import programs
from tests.mapreduce.programs import int_round, local
from tests.source_lines import next_line
from tfbackend.language.intrinsics import at_clients, at_server

to_form = mapreduce.get_map_reduce_form_for_computation
to_distribute_aggregate = mapreduce.get_distribute_aggregate_form_for_computation
add = local(lambda a, b: a + b, np.int32, np.int32)


def form_round(form, state, data):
    """With three accumulators, of which one is empty."""
    order = list(range(len(data)))
    groups = [order[1::2], [], order[::2]]
    return support.plain(tff, support.map_reduce_round(tff, form, state, data, groups))


def every_way(computation, state, data):
    """The round's result from the computation, from each form, and from each form turned back."""
    form, split = to_form(computation), to_distribute_aggregate(computation)
    rebuilt = (
        mapreduce.get_computation_for_map_reduce_form(form),
        mapreduce.get_computation_for_distribute_aggregate_form(split),
    )
    return [
        support.plain(tff, computation(state, data)),
        form_round(form, state, data),
        support.distribute_aggregate_round(tff, split, state, data),
        *(support.plain(tff, each(state, data)) for each in rebuilt),
    ]


def test_two_broadcasts_and_three_aggregations_become_one_form():
    @int_round
    def mixed(state, values):
        first = tff.federated_broadcast(state)
        second = tff.federated_broadcast(tff.federated_map(local(lambda n: n * n), state))
        scaled = tff.federated_map(local(lambda v, a, b: v * a + b), (values, first, second))
        floats = tff.federated_map(local(lambda v: tf.cast(v, tf.float32)), scaled)
        weights = tff.federated_map(local(lambda v: tf.cast(v, tf.float32)), values)
        output = OrderedDict(
            mean=tff.federated_mean(floats, weights), secure=tff.federated_secure_sum(scaled, 99)
        )
        return tff.federated_sum(scaled), tff.federated_zip(output)

    # The scaled values are 12, 15 and 24.
    expected = [51, {"mean": (12 + 2 * 15 + 5 * 24) / 8, "secure": 51}]
    assert every_way(mixed, 3, [1, 2, 5]) == [expected] * 5


def test_a_round_needs_no_broadcast():
    computation = int_round(lambda state, values: (tff.federated_max(values), state))
    assert every_way(computation, 3, [1, 9, 4]) == [[9, 3]] * 5


def test_a_round_needs_no_aggregate():
    computation = int_round(lambda state, values: (tff.federated_map(add, (state, state)), state))
    assert every_way(computation, 3, [1, 2]) == [[6, 3]] * 5


def test_an_initializer_that_needs_clients_is_refused():
    lines = []

    @tff.federated_computation
    def initialize():
        lines.append(next_line())
        return tff.federated_sum(tff.federated_value(1, tff.CLIENTS))

    with pytest.raises(ValueError, match=f"federated_sum at .*{lines[0]}"):
        mapreduce.get_state_initialization_computation(initialize)
    keep = int_round(lambda state, values: (state, state))
    with pytest.raises(ValueError, match="`initialize` must run in one place"):
        mapreduce.Package.from_process(tff.templates.IterativeProcess(initialize, keep))


@pytest.mark.parametrize(
    "convert",
    [to_form, to_distribute_aggregate, mapreduce.check_computation_compatible_with_map_reduce_form],
)
def test_a_form_refuses_a_second_trip_and_names_both_lines(convert):
    lines = []

    @int_round
    def two_trips(state, values):
        early = tff.federated_broadcast(state)
        lines.append(next_line())
        total = tff.federated_sum(tff.federated_map(add, (values, early)))
        doubled = tff.federated_map(add, (total, total))
        lines.append(next_line())
        late = tff.federated_broadcast(doubled)
        return state, tff.federated_max(tff.federated_map(add, (values, late)))

    pattern = f"federated_broadcast at .*{lines[1]} depends on federated_sum at .*{lines[0]}"
    with pytest.raises(ValueError, match=pattern):
        convert(two_trips)


def test_secure_sums_in_a_form():
    form = to_form(programs.secure_round())
    assert form.secure_sum_max_input() == (255,)
    assert form_round(form, 0, [255, 255, 255])[1]["bounded"] == 765
    assert form_round(form, 0, [5, 4])[1]["modular"] == 2
    for outside in (256, -1):
        with pytest.raises(Exception, match="must be from 0 to"):
            form_round(form, 0, [1, outside])


def test_a_total_beyond_the_dtype_is_refused_by_the_form_whoever_sums_it():
    form = to_form(programs.secure_round(bound=2**31 - 1))
    with pytest.raises(Exception, match="does not fit in int32"):
        form_round(form, 0, [2**31 - 1, 1])


def test_a_custom_aggregate_that_closes_over_a_constant_is_in_both_forms():
    @int_round
    def weighted(state, values):
        factor = local(lambda: 10)()
        scale = local(lambda total, value, factor: total + value * factor)
        accumulate = tff.federated_computation(
            lambda total, value: scale(total, value, factor), np.int32, np.int32
        )
        return state, tff.federated_aggregate(values, 0, accumulate, add, local(lambda n: -n))

    assert every_way(weighted, 7, [1, 2, 3]) == [[7, -60]] * 5


def test_a_state_in_several_placed_values_and_named_results():
    @tff.federated_computation(
        OrderedDict(a=at_server(np.int32), b=at_server(np.int32)), at_clients(np.int32)
    )
    def unzipped(state, values):
        new_state = OrderedDict(a=state["b"], b=tff.federated_sum(values))
        return OrderedDict(state=new_state, seen=state["a"])

    direct, by_form, _, *rebuilt = every_way(unzipped, {"a": 1, "b": 2}, [3, 4])
    assert direct == {"state": {"a": 2, "b": 7}, "seen": 1}
    assert (by_form, rebuilt) == (list(direct.values()), [direct, direct])


def test_select_is_in_a_distribute_aggregate_form():
    table_type = tff.TensorType(np.int32, [3])

    @tff.federated_computation(at_server(table_type), at_clients((np.int32, [2])))
    def pick(table, keys):
        at_key = local(lambda table, key: table[key], table_type, np.int32)
        picked = tff.federated_select(keys, tff.federated_value(2, tff.SERVER), table, at_key)
        return table, tff.federated_sum(tff.sequence_sum(picked))

    form = to_distribute_aggregate(pick)
    assert support.distribute_aggregate_round(tff, form, [1, 10, 100], [[0, 2], [1, 1]])[1] == 121


class TestServerRandomness:
    draw = staticmethod(
        local(lambda n: (tf.random.uniform([], 1, 2**30, tf.int32), n + 1), np.int32)
    )

    def round_with(self, to_broadcast):
        @int_round
        def masked(state, values):
            drawn = tff.federated_map(self.draw, state)
            seen = tff.federated_max(tff.federated_broadcast(to_broadcast(drawn[0])))
            return drawn[1], tff.federated_zip((seen, drawn[0]))

        return masked

    def test_a_value_that_is_broadcast_and_kept_is_drawn_once(self):
        for new_state, (seen, kept) in every_way(self.round_with(lambda x: x), 4, [0, 0, 0]):
            assert (new_state, seen) == (5, kept)

    def test_without_clients_it_is_still_drawn(self):
        form = to_form(self.round_with(lambda x: x))
        _, (_, kept) = form.update(4, (form.report(form.zero()), (), (), ()))
        assert kept >= 1

    def test_a_value_that_the_clients_do_not_see_is_never_sent_to_them(self):
        halve = local(lambda n: n // 2, np.int32)
        computation = self.round_with(lambda x: tff.federated_map(halve, x))
        with pytest.raises(ValueError, match=r"draws a random value at .*test_forms.py:\d+"):
            to_form(computation)
        form = to_distribute_aggregate(computation)
        _, (seen, kept) = support.distribute_aggregate_round(tff, form, 4, [0, 0])
        assert seen == kept // 2

    def test_a_random_bound_is_refused(self):
        computation = int_round(lambda s, x: (s, tff.federated_secure_sum(x, self.draw(0)[0])))
        with pytest.raises(ValueError, match="drawn at random"):
            to_form(computation)


def test_a_broadcast_form_may_return_the_broadcast_itself():
    computation = int_round(lambda s, x: tff.federated_broadcast(tff.federated_map(add, (s, s))))
    form = mapreduce.get_broadcast_form_for_computation(computation)
    assert mapreduce.get_computation_for_broadcast_form(form)(4, [0, 0]) == [8, 8]


def test_preprocessing_is_applied_first():
    replacement = int_round(lambda s, x: (s, tff.federated_min(x))).to_building_block()
    computation = int_round(lambda s, x: (s, tff.federated_max(x)))
    form = to_form(computation, tff_internal_preprocessing=lambda tree: replacement)
    assert form_round(form, 0, [3, 1, 2]) == [0, 1]


class TestEachFormChecksItsPieces:
    computation = int_round(
        lambda s, x: (s, tff.federated_sum(tff.federated_map(add, (x, tff.federated_broadcast(s)))))
    )

    @pytest.mark.parametrize(
        "piece", ["prepare", "work", "zero", "accumulate", "merge", "report", "update"]
    )
    def test_a_mistyped_piece_of_a_map_reduce_form_is_named(self, piece):
        form = to_form(self.computation)
        parameter = getattr(form, piece).type_signature.parameter
        wrong = local(lambda: "text") if parameter is None else local(lambda x: "text", parameter)
        with pytest.raises(TypeError, match=f"`{piece}`|`update`" if piece == "report" else piece):
            dataclasses.replace(form, **{piece: wrong})

    def test_a_broadcast_form_needs_a_context_that_fits(self):
        with pytest.raises(TypeError, match="compute_server_context"):
            mapreduce.BroadcastForm(local(lambda x: x, np.float32), add)

    def test_a_distribute_aggregate_form_keeps_each_piece_to_its_job(self):
        form = to_distribute_aggregate(self.computation)
        sent_type = form.server_to_client_broadcast.type_signature.parameter
        changes = [
            (TypeError, "federated_computation", {"client_work": add}),
            (ValueError, "runs at SERVER", {"server_result": form.client_work}),
            (ValueError, "only broadcasts", {"server_to_client_broadcast": form.server_prepare}),
            (
                ValueError,
                "must return a struct of all",
                {
                    "server_to_client_broadcast": tff.federated_computation(
                        lambda sent: tff.federated_broadcast(sent[0]), sent_type
                    )
                },
            ),
            (
                TypeError,
                "gives to `server_result`|must take 2",
                {"server_result": form.server_prepare},
            ),
        ]
        for kind, message, change in changes:
            with pytest.raises(kind, match=message):
                dataclasses.replace(form, **change)


class TestLocalProcessing:
    def call(self, block, *args):
        assert isinstance(block, tff.framework.CompiledComputation)
        return tff.framework.ConcreteComputation.from_building_block(block)(*args)

    @pytest.mark.parametrize("placed", [at_server, at_clients])
    def test_work_at_one_placement_becomes_one_graph(self, placed):
        @tff.federated_computation(placed(np.int32))
        def quadruple(value):
            twice = tff.federated_map(add, (value, value))
            return tff.federated_map(add, (twice, twice))

        tree = quadruple.to_building_block()
        graph = mapreduce.consolidate_and_extract_local_processing(tree, programs.config(""))
        assert (str(graph.type_signature), self.call(graph, 3)) == ("(int32 -> int32)", 12)

    def test_communication_is_refused(self):
        tree = tff.federated_computation(lambda x: tff.federated_broadcast(x), at_server(np.int32))
        with pytest.raises(ValueError, match="federated_broadcast"):
            mapreduce.consolidate_and_extract_local_processing(tree.to_building_block(), None)

    def test_an_unplaced_value_becomes_a_call(self):
        body = tff.federated_computation(lambda: add(add(1, 2), 4)).to_building_block().result
        call = mapreduce.parse_tff_to_tf(body, programs.config(""))
        assert self.call(call.function) == 7

    def test_an_initializer_may_hold_a_lookup_table(self):
        @local
        def look_up():
            pairs = tf.lookup.KeyValueTensorInitializer(["a", "b"], [10, 20])
            return tf.lookup.StaticHashTable(pairs, -1).lookup(tf.constant(["b", "c"]))

        initialize = tff.federated_computation(lambda: tff.federated_eval(look_up, tff.SERVER))
        assert list(mapreduce.get_state_initialization_computation(initialize)()) == [20, -1]
