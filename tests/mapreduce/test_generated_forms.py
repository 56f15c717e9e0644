"""The forms of a round give the reference executor's answer, on generated programs."""

import pytest

import mapreduce
import tfbackend as tff
from tests import programs
from tests.conformance import support

# Seeds whose programs aggregate, and go to the clients only once.
SEEDS = (0, 2, 4, 11, 17, 23, 31, 44)


@pytest.mark.parametrize("seed", SEEDS)
def test_the_forms_agree_with_the_reference_executor(seed):
    computation, state, data = programs.as_round(programs.generate(seed, steps=8))
    form = mapreduce.get_map_reduce_form_for_computation(computation)
    split = mapreduce.get_distribute_aggregate_form_for_computation(computation)
    context = tff.backends.test.create_reference_execution_context()
    with tff.framework.get_context_stack().install(context):
        expected = support.plain(tff, computation(state, data))
        by_form = support.map_reduce_round(tff, form, state, data, [[], range(len(data))])
        programs.assert_same(support.plain(tff, by_form), expected)
        programs.assert_same(support.distribute_aggregate_round(tff, split, state, data), expected)


@pytest.mark.parametrize("seed", SEEDS[:4])
def test_the_mergeable_form_agrees_with_plain_python(seed):
    program = programs.generate(seed, steps=8)
    native = tff.backends.native
    workers = [native.create_async_local_cpp_execution_context()]
    context = native.create_mergeable_comp_execution_context(workers, 2)
    with tff.framework.get_context_stack().install(context):
        programs.assert_same(program.computation(*program.arguments), program.expected)
