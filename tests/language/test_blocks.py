import pickle

import numpy as np
import pytest

import tfbackend as tff
from tfbackend.language import blocks, intrinsics, walks

INT = tff.TensorType(np.int32)
F = blocks.Reference("f", tff.FunctionType(INT, INT))
DEPTH = 3000


def tower(leaf, depth=DEPTH):
    """f(f(...f(leaf)))"""
    for _ in range(depth):
        leaf = blocks.Call(F, leaf)
    return leaf


def one(n=1):
    return blocks.Literal(n, INT)


def test_equality_is_structural_and_ignores_source_lines():
    def build(line):
        return blocks.Lambda("x", INT, blocks.Struct([("a", blocks.Call(F, one(), line))]))

    assert build("a.py:1") == build("b.py:2") and hash(build(None)) == hash(build("a.py:1"))
    restored = pickle.loads(pickle.dumps(build("a.py:1")))
    assert restored == build(None) and restored.result.a.source_line == "a.py:1"
    assert blocks.Struct([("a", one())]) != blocks.Struct([("b", one())])


def test_literals_compare_by_their_bits_and_cannot_change():
    scalar = tff.TensorType(np.float32)
    assert blocks.Literal(np.nan, scalar) == blocks.Literal(np.nan, scalar)
    assert blocks.Literal(0.0, scalar) != blocks.Literal(-0.0, scalar)
    source = np.zeros(2, np.float32)
    literal = blocks.Literal(source, tff.TensorType(np.float32, [2]))
    source[0] = 1
    assert literal.value.tolist() == [0, 0] and not literal.value.flags.writeable


def test_shared_subtrees_are_compared_and_listed_once():
    def doubling():
        node = one()
        for _ in range(200):
            node = blocks.Block([("a", node)], node)
        return node

    assert doubling() == doubling()
    assert len(list(walks.nodes(doubling()))) == 201


def test_a_deep_tree_is_compared_printed_rewritten_and_serialized():
    tree = tower(one())
    assert tree == tower(one()) and tree != tower(one(2))
    assert str(tree) == tree.formatted_representation() == "f(" * DEPTH + "1" + ")" * DEPTH
    assert repr(tree).count("Call(") == DEPTH
    for transform in (walks.transform_preorder, walks.transform_postorder):
        result = transform(tree, lambda node: (one(2), True) if node == one() else (node, False))
        assert result == (tower(one(2)), True)
    proto = tree.proto
    for _ in range(DEPTH):
        proto = proto.call.argument
    assert proto.literal.value.int32_list.value == [1]


def test_a_rewrite_that_breaks_types_is_refused():
    half = blocks.Literal(0.5, tff.TensorType(np.float32))
    with pytest.raises(TypeError, match="expected: int32\n  found:    float32"):
        walks.transform_postorder(
            tower(one(), 1), lambda n: (half, True) if n == one() else (n, False)
        )


def test_free_names_respect_order_and_shadowing():
    x, y, z = (blocks.Reference(name, INT) for name in "xyz")
    tree = blocks.Block([("x", x), ("y", x)], blocks.Lambda("z", INT, blocks.Struct([y, z, F])))
    assert walks.FreeNames()(tree) == {"x", "f"}


def test_a_drawing_leaves_room_for_a_wide_branch():
    tree = blocks.Call(F, blocks.Block([("wide", one())], blocks.Reference("b", INT)))
    assert tree.structural_representation().splitlines() == [
        "         Call",
        "        /    \\",
        "  Ref(f)      Block",
        "             /     \\",
        "[wide=Lit(1)]       Ref(b)",
    ]


@pytest.mark.parametrize(
    ("uri", "parameter", "result"),
    [
        ("federated_sum", intrinsics.at_clients(INT), intrinsics.at_server(np.float32)),
        ("federated_broadcast", intrinsics.at_clients(INT), intrinsics.at_clients(INT, True)),
        (
            "federated_map",
            [F.type_signature, intrinsics.at_clients(np.bool_)],
            intrinsics.at_clients(INT),
        ),
        (
            "federated_map",
            [F.type_signature, intrinsics.at_clients(INT)],
            intrinsics.at_clients(INT, True),
        ),
        ("federated_zip_at_server", [intrinsics.at_clients(INT)], intrinsics.at_server([INT])),
        ("federated_zip_at_server", [intrinsics.at_server(INT)], intrinsics.at_server([INT, INT])),
        ("federated_product", intrinsics.at_clients(INT), intrinsics.at_server(INT)),
    ],
)
def test_an_intrinsic_must_have_an_instance_of_its_signature(uri, parameter, result):
    with pytest.raises(TypeError, match=uri):
        blocks.Intrinsic(uri, tff.FunctionType(parameter, result))
