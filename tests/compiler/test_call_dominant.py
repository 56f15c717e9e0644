import numpy as np

import tfbackend as tff
from tfbackend.compiler.call_dominant import to_call_dominant
from tfbackend.language import serialization
from tfbackend.language.blocks import Block, Call, Lambda, Reference, Selection, Struct
from tfbackend.language.intrinsics import at_clients

INT = tff.TensorType(np.int32)
F = Reference("f", tff.FunctionType(INT, INT))
X, Y = Reference("x", INT), Reference("y", INT)


def test_calls_are_named_once_and_unused_ones_dropped():
    body = Block([("y", Call(F, Call(F, X), "a.py:1")), ("unused", Call(F, Y))], Struct([Y, Y]))
    tree = to_call_dominant(Lambda("x", INT, body))
    assert str(tree) == "(x -> (let _var1=f(x),_var2=f(_var1) in <_var2,_var2>))"
    assert tree.result.locals[1][1].source_line == "a.py:1"


def test_a_function_sees_the_names_of_its_definition():
    constant = Reference("g", tff.FunctionType(None, INT))
    body = Block([("g", Lambda(None, None, X)), ("x", Y)], Struct([Call(constant), X]))
    assert str(to_call_dominant(body)) == "<x,y>"


def test_functions_in_structs_and_curried_ones_are_inlined():
    curried = Selection(Struct([Lambda("x", INT, Lambda("y", INT, Struct([Y, X])))]), index=0)
    assert str(to_call_dominant(Call(Call(curried, Y), X))) == "<x,y>"


def test_inlining_keeps_field_names_and_all_equal():
    named = tff.federated_computation(lambda pair: pair, {"a": INT, "b": at_clients(INT)})
    outer = tff.federated_computation(lambda x, same: named(x, same), INT, at_clients(INT, True))
    tree = to_call_dominant(outer.to_building_block())
    assert tree.type_signature is outer.type_signature


def test_deeply_nested_scopes_are_flattened():
    tree = X
    for _ in range(3000):
        tree = Call(Lambda("x", INT, Block([("x", Call(F, X))], tree)), X)
    assert len(to_call_dominant(tree).locals) == 3000


def test_computations_nested_beyond_protobufs_limit_are_serialized_flat():
    increment = chain = tff.tf_computation(lambda n: n + 1, INT)

    def extend(inner):
        return tff.federated_computation(lambda n: increment(inner(n)), INT)

    for depth in range(1, 41):
        chain = extend(chain)
        if depth in (14, 40):
            data = tff.framework.serialize_computation(chain).SerializeToString()
            assert tff.framework.deserialize_computation(serialization.parse(data))(0) == depth + 1
