"""tff.framework: building blocks, transformations, serialization and contexts."""

import asyncio

import numpy as np
import tensorflow as tf
from google.protobuf import any_pb2

from tests.conformance.support import (
    OD,
    clients,
    dataset,
    f32,
    from_bytes,
    plain,
    proto_class,
    raises,
    server,
    sig,
    walk,
)


def _literal(tff, n):
    return tff.framework.Literal(n, tff.TensorType(np.int32))


def _sample(tff):
    """(pair -> (let first=pair.left,same=(v -> v)(first) in <out=same,pair[1],7>))"""
    fw = tff.framework
    pair = fw.Reference("pair", OD(left=np.int32, right=np.float32))
    same = fw.Call(
        fw.Lambda("v", np.int32, fw.Reference("v", np.int32)), fw.Reference("first", np.int32)
    )
    result = fw.Struct(
        [("out", fw.Reference("same", np.int32)), fw.Selection(pair, index=1), _literal(tff, 7)]
    )
    block = fw.Block([("first", fw.Selection(pair, name="left")), ("same", same)], result)
    return fw.Lambda("pair", pair.type_signature, block)


def _sum_intrinsic(tff):
    return tff.framework.Intrinsic(
        "federated_sum", tff.FunctionType(clients(tff, np.int32), server(tff, np.int32))
    )


def _kind(block):
    return type(block).__name__


def _describe(block):
    return OD(
        kind=_kind(block),
        type=sig(block),
        str=str(block),
        compact=block.compact_representation(),
        formatted=block.formatted_representation().split("\n"),
        structural=block.structural_representation().split("\n"),
        children=[_kind(child) for child in block.children()],
    )


def _runnable(tff, block):
    return tff.framework.ConcreteComputation.from_building_block(block)


def _total(tff):
    return tff.federated_computation(lambda x: tff.federated_sum(x), clients(tff, np.int32))


def _compile(tff):
    return tff.backends.native.desugar_and_transform_to_native


# Building blocks


def case_leaf_blocks(tff):
    fw = tff.framework
    increment = tff.tensorflow.computation(lambda n: n + 1, np.int32)
    blocks = [
        fw.Reference("x", (np.float32, [2])),
        _literal(tff, 3),
        fw.Placement(tff.CLIENTS),
        _sum_intrinsic(tff),
        fw.CompiledComputation(fw.serialize_computation(increment), name="increment"),
    ]
    return OD(
        described=[_describe(b) for b in blocks],
        repr=[repr(b) for b in blocks],
        attributes=[blocks[0].name, blocks[1].value, blocks[2].uri, blocks[3].uri, blocks[4].name],
        bases=[
            isinstance(b, fw.ComputationBuildingBlock) and isinstance(b, tff.TypedObject)
            for b in blocks
        ],
    )


def case_composite_blocks(tff):
    fw = tff.framework
    return [
        _describe(b)
        for b in (
            fw.Struct([]),
            fw.Struct([("a", _literal(tff, 1)), (None, fw.Struct([fw.Reference("r", np.bool_)]))]),
            fw.Selection(fw.Reference("r", OD(k=np.int32)), name="k"),
            fw.Lambda(None, None, _literal(tff, 1)),
            fw.Call(fw.Reference("thunk", tff.FunctionType(None, np.int32))),
            fw.Call(_sum_intrinsic(tff), fw.Reference("xs", clients(tff, np.int32))),
        )
    ]


def case_nested_block(tff):
    tree = _sample(tff)
    (_, selection), (_, call) = tree.result.locals
    return OD(
        described=_describe(tree),
        nodes=[_kind(n) for n in walk(tree)],
        parameter=[tree.parameter_name, str(tree.parameter_type)],
        locals=[n for n, _ in tree.result.locals],
        selection=[str(selection.source), selection.name, selection.index, selection.as_index()],
        call=[str(call.function), str(call.argument)],
        struct=[len(tree.result.result), str(tree.result.result.out), str(tree.result.result[2])],
    )


def case_data_block(tff):
    content = any_pb2.Any(type_url="example.org/shard", value=b"\x01\x02")
    block = tff.framework.Data(content, tff.SequenceType(np.int32))
    restored = tff.framework.ComputationBuildingBlock.from_proto(block.proto)
    return OD(
        kind=_kind(restored),
        type=sig(restored),
        children=list(restored.children()),
        content=[restored.content.type_url, restored.content.value],
        equal=restored == block,
        untyped=raises(TypeError, tff.framework.Data, content, None),
    )


def case_block_construction_errors(tff):
    fw = tff.framework
    record, one = fw.Reference("r", OD(a=np.int32)), _literal(tff, 1)
    fn = fw.Reference("f", tff.FunctionType(np.float32, np.float32))
    return OD(
        abstract=raises(TypeError, fw.ComputationBuildingBlock, np.int32),
        select_from_tensor=raises(TypeError, fw.Selection, one, index=0),
        select_unknown=raises(ValueError, fw.Selection, record, name="b"),
        select_out_of_range=raises(ValueError, fw.Selection, record, index=1),
        select_both=raises(ValueError, fw.Selection, record, name="a", index=0),
        call_tensor=raises(TypeError, fw.Call, one, one),
        call_wrong_type=raises(TypeError, fw.Call, fn, one),
        call_without_argument=raises(TypeError, fw.Call, fn),
        lambda_without_type=raises(TypeError, fw.Lambda, "x", None, one),
        struct_of_python=raises(TypeError, fw.Struct, [1]),
        block_local=raises(TypeError, fw.Block, [one], one),
        literal_dtype=raises(ValueError, fw.Literal, 0.5, tff.TensorType(np.int32)),
        intrinsic_type=raises(
            TypeError, fw.Intrinsic, "federated_sum", tff.FunctionType(np.int32, np.int32)
        ),
    )


def case_block_proto_round_trip(tff):
    fw = tff.framework
    blocks = [
        _sample(tff),
        fw.Placement(tff.SERVER),
        _sum_intrinsic(tff),
        fw.Literal(f32([1, 2], [3, 4]), tff.TensorType(np.float32, [2, 2])),
    ]
    restored = [fw.ComputationBuildingBlock.from_proto(b.proto) for b in blocks]
    return OD(
        oneof=[b.proto.WhichOneof("computation") for b in blocks],
        text=[str(b) for b in restored[:3]],
        types=[sig(b) for b in restored],
        array=restored[3].value,
        stable=[a.proto == b.proto for a, b in zip(blocks, restored, strict=True)],
        wire=blocks[0].proto.SerializeToString(deterministic=True).hex(),
    )


def case_from_proto_errors(tff):
    fw = tff.framework
    mistyped = proto_class(tff)()
    mistyped.CopyFrom(fw.Struct([_literal(tff, 1)]).proto)
    mistyped.type.CopyFrom(tff.types.serialize_type(tff.TensorType(np.bool_)))
    load = fw.ComputationBuildingBlock.from_proto
    return OD(
        empty=raises(NotImplementedError, load, proto_class(tff)()),
        mistyped=raises(ValueError, load, mistyped),
        not_a_proto=raises(TypeError, load, b"bytes"),
        other_kind=raises(ValueError, fw.Lambda.from_proto, _literal(tff, 1).proto),
    )


def case_hand_built_blocks_run(tff):
    fw = tff.framework
    increment = tff.tensorflow.computation(lambda n: n + 1, np.int32).to_building_block()
    ints = clients(tff, np.int32)
    mapper = fw.Intrinsic(
        fw.FEDERATED_MAP.uri, tff.FunctionType([increment.type_signature, ints], ints)
    )
    mapped = fw.Call(mapper, fw.Struct([increment, fw.Reference("xs", ints)]))
    program = _runnable(tff, fw.Lambda("xs", ints, fw.Call(_sum_intrinsic(tff), mapped)))
    pair = fw.Reference("p", OD(left=np.int32, right=np.float32))
    first = fw.Selection(fw.Call(_sample(tff), pair), name="out")
    return OD(
        kind=_kind(increment),
        sig=sig(program),
        federated=program([1, 2, 3]),
        local=_runnable(tff, fw.Lambda("p", pair.type_signature, first))(4, 0.5),
    )


def case_intrinsic_definitions(tff):
    names = [
        "AGGREGATE",
        "APPLY",
        "BROADCAST",
        "EVAL_AT_CLIENTS",
        "EVAL_AT_SERVER",
        "MAP",
        "MAP_ALL_EQUAL",
        "SUM",
        "VALUE_AT_CLIENTS",
        "VALUE_AT_SERVER",
        "ZIP_AT_CLIENTS",
        "ZIP_AT_SERVER",
    ]
    definitions = [getattr(tff.framework, f"FEDERATED_{name}") for name in names]
    return OD((d.name, [d.uri, sig(d)]) for d in definitions)


def case_traced_computation_as_blocks(tff):
    negate = tff.tensorflow.computation(lambda n: -n, np.int32)

    @tff.federated_computation(server(tff, np.int32))
    def run(s):
        return tff.federated_map(
            negate, tff.federated_sum(tff.federated_map(negate, tff.federated_broadcast(s)))
        )

    tree = run.to_building_block()
    return OD(
        kind=_kind(tree),
        type=sig(tree),
        intrinsics=sorted(n.uri for n in walk(tree) if isinstance(n, tff.framework.Intrinsic)),
    )


# Transformations


def case_visiting_order(tff):
    def visits(traverse):
        seen, tree = [], _sample(tff)
        result, modified = traverse(tree, lambda node: (seen.append(str(node)) or node, False))
        return OD(seen=seen, modified=modified, unchanged=str(result) == str(tree))

    return OD(
        preorder=visits(tff.framework.transform_preorder),
        postorder=visits(tff.framework.transform_postorder),
    )


def case_transforms_replace(tff):
    fw = tff.framework
    tree = fw.Struct([("a", fw.Struct([_literal(tff, 1)])), ("b", _literal(tff, 2))])

    def rewrite(node):
        if isinstance(node, fw.Literal):
            return _literal(tff, int(node.value) * 10), True
        if isinstance(node, fw.Struct) and len(node) == 1:
            return fw.Struct([node[0], node[0]]), True
        return node, False

    results = [
        traverse(tree, rewrite) for traverse in (fw.transform_preorder, fw.transform_postorder)
    ]
    return OD(
        results=[[str(block), sig(block), modified] for block, modified in results],
        original=str(tree),
        not_a_block=raises(TypeError, fw.transform_postorder, "text", rewrite),
    )


def case_to_call_dominant(tff):
    fw = tff.framework
    add = tff.tensorflow.computation(lambda a, b: a + b, np.int32, np.int32)
    square = tff.tensorflow.computation(lambda n: n * n, np.int32)
    inner = tff.federated_computation(lambda n: OD(used=square(n), unused=add(n, n)), np.int32)

    @tff.federated_computation(np.int32)
    def run(n):
        shared = inner(n).used
        return add(shared, shared)

    tree = fw.to_call_dominant(run.to_building_block())
    calls = [n for n in walk(tree) if isinstance(n, fw.Call)]
    blocks = [n for n in walk(tree) if isinstance(n, fw.Block)]
    bound = [value for block in blocks for _, value in block.locals]
    return OD(
        type=sig(tree),
        value=_runnable(tff, tree)(3),
        called=[_kind(c.function) for c in calls],
        blocks=len(blocks),
        lambdas=sum(isinstance(n, fw.Lambda) for n in walk(tree)),
        every_call_is_a_local=all(any(c is b for b in bound) for c in calls),
        every_local_is_a_call=all(isinstance(b, fw.Call) for b in bound),
    )


def case_to_call_dominant_respects_shadowing(tff):
    fw = tff.framework
    x, y = fw.Reference("x", np.int32), fw.Reference("y", np.int32)
    body = fw.Block(
        [("y", x), ("x", _literal(tff, 5))],
        fw.Struct([x, y, fw.Call(fw.Lambda("y", np.int32, y), x)]),
    )
    tree = fw.to_call_dominant(fw.Lambda("x", np.int32, body))
    return OD(
        value=plain(tff, _runnable(tff, tree)(1)),
        calls=sum(isinstance(n, fw.Call) for n in walk(tree)),
    )


def case_unique_name_generator(tff):
    fw = tff.framework
    taken = next(fw.unique_name_generator(None))
    tree = fw.Lambda(
        taken, np.int32, fw.Block([("tmp1", _literal(tff, 1))], fw.Reference(taken, np.int32))
    )
    default, custom = fw.unique_name_generator(tree), fw.unique_name_generator(tree, prefix="tmp")
    names = [next(default) for _ in range(20)] + [next(custom) for _ in range(20)]
    fresh = fw.unique_name_generator(tree, prefix="fresh")
    return OD(
        distinct=[len(set(names[:20])), len(set(names[20:]))],
        clashes=sorted({taken, "tmp1"} & set(names)),
        keeps_free_prefix=next(fresh).startswith("fresh"),
    )


# Serialization


def case_serialize_computation(tff):
    scale = tff.tensorflow.computation(
        lambda v, k: OD(scaled=v * k), (np.float32, [None]), np.float32
    )
    protos = [tff.framework.serialize_computation(c) for c in (scale, _total(tff))]
    local, federated = (from_bytes(tff, p.SerializeToString()) for p in protos)
    return OD(
        message=protos[0].DESCRIPTOR.full_name,
        oneof=[p.WhichOneof("computation") for p in protos],
        sig=[sig(local), sig(federated)],
        local=local(f32(1, 2), k=3.0),
        federated=federated([4, 5]),
        concrete=isinstance(local, tff.framework.ConcreteComputation),
        not_a_computation=raises(TypeError, tff.framework.serialize_computation, len),
        not_a_proto=raises(TypeError, tff.framework.deserialize_computation, b""),
        not_a_function=raises(
            TypeError, tff.framework.deserialize_computation, _literal(tff, 1).proto
        ),
    )


def case_serialize_value(tff):
    def round_trip(value, spec):
        proto, written = tff.framework.serialize_value(value, tff.to_type(spec))
        restored, read = tff.framework.deserialize_value(
            type(proto).FromString(proto.SerializeToString())
        )
        return OD(oneof=proto.WhichOneof("value"), types=[str(written), str(read)], value=restored)

    return OD(
        scalar=round_trip(3, np.int64),
        matrix=round_trip(f32([1, 2]), (np.float32, [None, 2])),
        text=round_trip("abc", np.str_),
        struct=round_trip(OD(a=1, b=(True,)), OD(a=np.int32, b=(np.bool_,))),
        clients=round_trip([1.0, 2.0], clients(tff, np.float32)),
        server=round_trip(5, server(tff, np.int32)),
        sequence=round_trip(dataset([7, 8]), tff.SequenceType(np.int32)),
        untyped=raises(TypeError, tff.framework.serialize_value, 3),
        wrong_shape=raises(
            TypeError, tff.framework.serialize_value, f32(1), tff.TensorType(np.float32, [2])
        ),
    )


# Contexts and executors


def case_custom_sync_context(tff):
    class Spy(tff.framework.SyncContext):
        def invoke(self, comp, arg):
            return OD(sig=sig(comp), arg=plain(tff, arg))

    add = tff.tensorflow.computation(lambda a, b: a + b, np.int32, np.int32)
    nothing = tff.tensorflow.computation(lambda: 1)
    stack, spy = tff.framework.get_context_stack(), Spy()
    before = stack.current
    with stack.install(spy) as installed:
        inside = [installed is spy, stack.current is spy, add(a=1, b=2), nothing()]
    return OD(
        inside=inside,
        restored=stack.current is before,
        afterwards=add(1, 2),
        is_stack=isinstance(stack, tff.framework.ContextStack),
        abstract=[
            raises(TypeError, tff.framework.SyncContext),
            raises(TypeError, tff.framework.AsyncContext),
        ],
        not_a_context=raises(TypeError, lambda: stack.install(object()).__enter__()),
    )


def case_custom_async_context_and_default(tff):
    class Fixed(tff.framework.SyncContext):
        def invoke(self, comp, arg):
            return "default"

    class Later(tff.framework.AsyncContext):
        async def invoke(self, comp, arg):
            return ["later", arg]

    total, stack = _total(tff), tff.framework.get_context_stack()
    before = stack.current
    try:
        with stack.install(Later()):
            tff.framework.set_default_context(Fixed())
            on_top = asyncio.run(total([1, 2]))
        underneath = total([1, 2])
    finally:
        tff.framework.set_default_context(before)
    return OD(on_top=on_top, underneath=underneath, restored=total([1, 2]))


def case_sync_execution_context(tff):
    fw, compiled = tff.framework, set()
    factory = fw.local_cpp_executor_factory(default_num_clients=4)
    context = fw.SyncExecutionContext(
        factory,
        lambda comp: compiled.add(sig(comp)) or _compile(tff)(comp),
        transform_result=lambda result: [result],
    )
    count, total = (
        tff.federated_computation(lambda: tff.federated_sum(tff.federated_value(1, tff.CLIENTS))),
        _total(tff),
    )
    with fw.get_context_stack().install(context):
        values = [count(), total([1, 2]), total([3])]
    return OD(
        values=values,
        invoked=context.invoke(total, [5, 5]),
        compiled=sorted(compiled),
        factory=[context.executor_factory is factory, isinstance(factory, fw.ExecutorFactory)],
        not_a_factory=raises(TypeError, fw.SyncExecutionContext, lambda cardinalities: None),
    )


def case_async_execution_context(tff):
    fw, total = tff.framework, _total(tff)
    negate = tff.tensorflow.computation(lambda n: -n, np.int32)

    async def main():
        with fw.get_context_stack().install(
            fw.AsyncExecutionContext(fw.local_cpp_executor_factory(), _compile(tff))
        ):
            together = await asyncio.gather(total([1, 2]), total([3, 4, 5]), negate(1))
            return OD(together=together, chained=await negate(negate(9)))

    return asyncio.run(main())


def case_executor_interface(tff):
    fw, built = tff.framework, []
    negate = tff.tensorflow.computation(lambda n: -n, np.int32)
    comp = tff.federated_computation(lambda x: tff.federated_map(negate, x), clients(tff, np.int32))
    inner = fw.local_cpp_executor_factory()
    factory = fw.ResourceManagingExecutorFactory(
        lambda c: built.append(c[tff.CLIENTS]) or inner.create_executor(c)
    )

    async def main():
        executor = factory.create_executor({tff.CLIENTS: 2})
        fn = await executor.create_value(comp, comp.type_signature)
        result = await executor.create_call(
            fn, await executor.create_value([3, 4], clients(tff, np.int32))
        )
        second = await executor.create_selection(await executor.create_struct([result, result]), 1)
        return OD(
            type=sig(second),
            value=await second.compute(),
            cached=factory.create_executor({tff.CLIENTS: 2}) is executor,
            built=built,
        )

    return asyncio.run(main())


def case_retryable_error(tff):
    fw = tff.framework
    inner = fw.local_cpp_executor_factory()

    class Flaky(fw.ExecutorFactory):
        def __init__(self, error):
            self.error, self.attempts = error, 0

        def create_executor(self, cardinalities):
            self.attempts += 1
            if self.attempts < 3:
                raise self.error
            return inner.create_executor(cardinalities)

        def clean_up_executor(self, cardinalities):
            pass

    transient, fatal = Flaky(fw.RetryableError("busy")), Flaky(KeyError("broken"))
    return OD(
        value=fw.SyncExecutionContext(transient, _compile(tff)).invoke(_total(tff), [1, 2]),
        fatal=raises(
            KeyError, fw.SyncExecutionContext(fatal, _compile(tff)).invoke, _total(tff), [1, 2]
        ),
        attempts=[transient.attempts, fatal.attempts],
    )


def case_merge_cardinalities(tff):
    merge = tff.framework.merge_cardinalities
    merged = [
        merge({}, {}),
        merge({tff.CLIENTS: 3}, {}),
        merge({tff.CLIENTS: 3}, {tff.CLIENTS: 3, tff.SERVER: 1}),
    ]
    return OD(
        merged=merged,
        conflict=raises(ValueError, merge, {tff.CLIENTS: 3}, {tff.CLIENTS: 4}),
        bad_key=raises(TypeError, merge, {"clients": 3}, {}),
        not_a_dict=raises(TypeError, merge, [], {}),
    )


def case_data_descriptors(tff):
    fw, ints = tff.framework, clients(tff, np.int32)
    tenfold = tff.tensorflow.computation(lambda n: 10 * n, np.int32)
    expand = tff.federated_computation(lambda x: tff.federated_map(tenfold, x), ints)
    lazy = fw.DataDescriptor(expand, [1, 2, 3], ints, 3)
    free = fw.CardinalityFreeDataDescriptor(tenfold, 4, tff.TensorType(np.int32))
    by_uri = fw.CreateDataDescriptor(["shard/0", "shard/1"], tff.SequenceType(np.int32))
    return OD(
        types=[sig(d) for d in (lazy, free, by_uri)],
        cardinality=[lazy.cardinality, by_uri.cardinality],
        carrying=[isinstance(d, fw.CardinalityCarrying) for d in (lazy, free)],
        ingestable=[isinstance(d, fw.Ingestable) for d in (lazy, free)],
        values=[_total(tff)(lazy), tenfold(free)],
        no_cardinality=raises(ValueError, fw.DataDescriptor, None, [1], ints),
        wrong_argument=raises(
            ValueError, fw.DataDescriptor, tenfold, 1.0, tff.TensorType(np.float32)
        ),
    )


def case_custom_ingestable(tff):
    class Counting(tff.framework.Ingestable, tff.framework.CardinalityCarrying):
        type_signature = clients(tff, np.int32)

        @property
        def cardinality(self):
            return {tff.CLIENTS: 4}

        async def ingest(self, executor):
            return await executor.create_value([1, 2, 3, 4], self.type_signature)

    return _total(tff)(Counting())


def _mergeable_parts(tff):
    add = tff.tensorflow.computation(lambda a, b: a + b, np.int32, np.int32)
    parameter = tff.StructType([server(tff, np.int32), clients(tff, np.int32)])
    up_to_merge = tff.federated_computation(lambda arg: tff.federated_sum(arg[1]), parameter)

    @tff.federated_computation(parameter, server(tff, np.int32))
    def after_merge(arg, total):
        return OD(
            server=tff.federated_map(add, (arg[0], total)),
            clients=tff.federated_map(add, (arg[1], tff.federated_broadcast(total))),
        )

    return {"up_to_merge": up_to_merge, "merge": add, "after_merge": after_merge}


def case_mergeable_form_runs_in_subrounds(tff):
    form = tff.framework.MergeableCompForm(**_mergeable_parts(tff))
    workers = [tff.backends.native.create_async_local_cpp_execution_context() for _ in range(2)]
    contexts = [
        tff.framework.MergeableCompExecutionContext(workers, num_subrounds=n) for n in (None, 1, 3)
    ]
    values = [context.invoke(form, (100, [1, 2, 3, 4, 5])) for context in contexts]
    return OD(
        server=[v["server"] for v in values],
        clients=[sorted(v["clients"]) for v in values],
        needs_compiler=raises(ValueError, contexts[0].invoke, _total(tff), [1]),
    )


def case_mergeable_form_errors(tff):
    parts = _mergeable_parts(tff)
    parameter = parts["up_to_merge"].type_signature.parameter

    def build(kind, **change):
        return raises(kind, tff.framework.MergeableCompForm, **{**parts, **change})

    return OD(
        result_at_clients=build(
            TypeError, up_to_merge=tff.federated_computation(lambda a: a[1], parameter)
        ),
        merge_type=build(
            TypeError, merge=tff.tensorflow.computation(lambda a, b: a, np.float32, np.float32)
        ),
        late_aggregation=build(
            ValueError,
            after_merge=tff.federated_computation(
                lambda arg, total: tff.federated_sum(arg[1]), parameter, server(tff, np.int32)
            ),
        ),
    )


def case_mergeable_context_compiles(tff):
    scale = tff.tensorflow.computation(
        lambda x, k: x * tf.cast(k, tf.float32), np.float32, np.int32
    )

    @tff.federated_computation(server(tff, np.int32), clients(tff, np.float32))
    def run(k, x):
        return OD(
            mean=tff.federated_mean(tff.federated_map(scale, (x, tff.federated_broadcast(k)))),
            most=tff.federated_max(x),
        )

    native = tff.backends.native
    context = native.create_mergeable_comp_execution_context(
        [native.create_async_local_cpp_execution_context()], 2
    )
    with tff.framework.get_context_stack().install(context):
        value = run(2, [1.0, 2.0, 6.0])
    return OD(
        value=value,
        form=isinstance(
            native.compile_to_mergeable_comp_form(run), tff.framework.MergeableCompForm
        ),
    )


def case_remote_and_error_classes(tff):
    fw = tff.framework
    error = fw.UnexpectedBlockError(fw.Lambda, _literal(tff, 1))
    return OD(
        error=[isinstance(error, TypeError), error.expected is fw.Lambda, str(error.actual)],
        stub=[
            issubclass(fw.RemoteExecutorGrpcStub, fw.RemoteExecutorStub),
            raises(TypeError, fw.RemoteExecutorStub),
        ],
        executor=[
            callable(getattr(fw.RemoteExecutor, name))
            for name in (
                "create_value",
                "create_call",
                "create_struct",
                "create_selection",
                "set_cardinalities",
                "close",
            )
        ],
        placement=isinstance(tff.CLIENTS, fw.PlacementLiteral),
    )
