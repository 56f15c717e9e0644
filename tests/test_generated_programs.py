"""Properties that hold for every program, tried on generated ones."""

import functools

import pytest
import tensorflow as tf

import tfbackend as tff
from tests import programs
from tfbackend.language import blocks, intrinsics, serialization, walks
from tfbackend.runtime import compiled

SEEDS = range(24)
generate = functools.cache(programs.generate)


def by_reference(computation, program):
    context = tff.backends.test.create_reference_execution_context()
    with tff.framework.get_context_stack().install(context):
        return computation(*program.arguments)


@functools.cache
def reference_answer(seed):
    program = generate(seed)
    return by_reference(program.computation, program)


def test_the_programs_use_every_intrinsic():
    used = {
        node.uri
        for seed in SEEDS
        for node in walks.nodes(generate(seed).computation.to_building_block())
        if isinstance(node, blocks.Intrinsic)
    }
    assert used == {uri for uri in intrinsics.TABLE if not uri.startswith("generic_")}


@pytest.mark.parametrize("seed", SEEDS)
def test_the_reference_executor_agrees_with_plain_python(seed):
    programs.assert_same(reference_answer(seed), generate(seed).expected)


@pytest.mark.parametrize("seed", SEEDS)
def test_protos_round_trip(seed):
    program = generate(seed)
    proto = tff.framework.serialize_computation(program.computation)
    restored = tff.framework.deserialize_computation(serialization.parse(proto.SerializeToString()))
    assert restored.type_signature.is_equivalent_to(program.computation.type_signature)
    assert tff.framework.serialize_computation(restored) == proto
    programs.assert_same(by_reference(restored, program), program.expected)


def _on_tree(transform):
    return lambda computation: tff.framework.ConcreteComputation.from_building_block(
        transform(computation.to_building_block())
    )


PASSES = {
    "rebuild": _on_tree(lambda tree: walks.transform_postorder(tree, lambda n: (n, True))[0]),
    "call_dominant": _on_tree(tff.framework.to_call_dominant),
    "intrinsic_bodies": _on_tree(
        lambda tree: tff.tensorflow.replace_intrinsics_with_bodies(tree)[0]
    ),
    "secure_bodies": tff.backends.test.replace_secure_intrinsics_with_bodies,
    "native_form": tff.backends.native.desugar_and_transform_to_native,
}


@pytest.mark.parametrize("seed", SEEDS[:8])
@pytest.mark.parametrize("name", PASSES)
def test_a_pass_keeps_type_and_value(name, seed):
    program = generate(seed)
    transformed = PASSES[name](program.computation)
    assert transformed.type_signature.is_equivalent_to(program.computation.type_signature)
    programs.assert_same(by_reference(transformed, program), program.expected)


@pytest.mark.parametrize(
    "seed", [*SEEDS[:8], *(pytest.param(seed, marks=pytest.mark.slow) for seed in SEEDS[8:])]
)
@pytest.mark.parametrize("grappler", ["on", "off"])
def test_the_compiled_engine_agrees_with_the_reference_executor(grappler, seed):
    program = generate(seed)
    config = tf.compat.v1.ConfigProto()
    config.graph_options.rewrite_options.disable_meta_optimizer = grappler == "off"
    # The engine itself, because a context would fall back on the reference executor unseen.
    got = compiled.CompiledEngine(grappler_config=config).run(
        program.computation.to_building_block(), program.arguments, len(program.arguments[2][0])
    )
    programs.assert_same(got, reference_answer(seed))
