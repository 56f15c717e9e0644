"""Both forms of a round give the reference executor's answer, on generated programs."""

import pytest

import mapreduce
import tfbackend as tff
from tests import programs
from tests.conformance import support

# Seeds whose programs aggregate, and go to the clients only once.
SEEDS = (0, 2, 4, 11, 17, 23, 31, 44)


def as_round(program):
    """The program's values at the server, as the output of a round that keeps its state."""
    offset, state, columns = program.arguments
    _, server_types, client_types = program.computation.type_signature.parameter

    @tff.federated_computation(
        support.server(tff, [each.member for each in server_types]),
        support.clients(tff, [each.member for each in client_types]),
    )
    def one_round(state, data):
        result = program.computation(offset, list(state), list(data))
        return state, tff.federated_zip(list(server_values(result)))

    return one_round, state, list(zip(*columns, strict=True))


def server_values(value):
    if isinstance(value.type_signature, tff.StructType):
        for element in value:
            yield from server_values(element)
    elif getattr(value.type_signature, "placement", None) is tff.SERVER:
        yield value


@pytest.mark.parametrize("seed", SEEDS)
def test_the_forms_agree_with_the_reference_executor(seed):
    computation, state, data = as_round(programs.generate(seed, steps=8))
    form = mapreduce.get_map_reduce_form_for_computation(computation)
    split = mapreduce.get_distribute_aggregate_form_for_computation(computation)
    context = tff.backends.test.create_reference_execution_context()
    with tff.framework.get_context_stack().install(context):
        expected = support.plain(tff, computation(state, data))
        by_form = support.map_reduce_round(tff, form, state, data, [[], range(len(data))])
        programs.assert_same(support.plain(tff, by_form), expected)
        programs.assert_same(support.distribute_aggregate_round(tff, split, state, data), expected)
