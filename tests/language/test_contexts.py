import asyncio
import contextlib
import unittest
from concurrent import futures

import numpy as np
import pytest
from absl.testing import parameterized

import tfbackend as tff
from tfbackend.language import context_stack

identity = tff.federated_computation(lambda x: x, np.int32)


class Answering(context_stack.SyncContext):
    def __init__(self, answer):
        self.answer = answer

    def invoke(self, comp, arg):
        return self.answer


def test_installing_is_per_thread_and_the_default_is_shared_and_made_once():
    stack, made = context_stack.ContextStack(), []
    stack.set_default_factory(lambda: made.append(1) or Answering("default"))
    with stack.install(Answering("mine")), futures.ThreadPoolExecutor(4) as pool:
        assert (stack.current.answer, made) == ("mine", [])
        assert set(pool.map(lambda _: stack.current.answer, range(8))) == {"default"}
    assert (stack.current.answer, made) == ("default", [1])


def test_with_context_wraps_plain_and_async_tests():
    events = []

    @contextlib.contextmanager
    def environment():
        yield events.append("in")
        events.append("out")

    async def later():
        return identity(0)

    decorate = tff.test.with_context(lambda: Answering(7), lambda: [environment()])
    assert decorate(lambda: identity(0))() == asyncio.run(decorate(later)()) == 7
    assert events == ["in", "out"] * 2


def test_with_contexts_repeats_a_test():
    seen = []

    class Case(parameterized.TestCase):
        @tff.test.with_contexts(("one", lambda: Answering(1)), ("two", lambda: Answering(2)))
        def test_it(self):
            seen.append(identity(0))

    result = unittest.defaultTestLoader.loadTestsFromTestCase(Case).run(unittest.TestResult())
    assert result.wasSuccessful() and sorted(seen) == [1, 2]


def test_the_runtime_error_context_refuses_calls():
    with pytest.raises(RuntimeError, match="No context can run"):
        tff.test.with_context(tff.test.create_runtime_error_context)(identity)(1)


def test_assertions_about_aggregations():
    ints = tff.FederatedType(np.int32, tff.CLIENTS)
    plain = tff.federated_computation(tff.federated_sum, ints)
    secure = tff.federated_computation(
        lambda x: (
            tff.federated_secure_sum(x, 9),
            tff.federated_sum(tff.federated_value((), tff.CLIENTS)),
        ),
        ints,
    )
    for holds_for, fails_for, assertion in [
        (secure, plain, tff.test.assert_contains_secure_aggregation),
        (secure, plain, tff.test.assert_not_contains_unsecure_aggregation),
        (plain, secure, tff.test.assert_contains_unsecure_aggregation),
        (plain, secure, tff.test.assert_not_contains_secure_aggregation),
    ]:
        assertion(holds_for)
        with pytest.raises(AssertionError, match="The computation"):
            assertion(fails_for)


def test_assertions_about_types():
    exact, loose = tff.TensorType(np.int32, [2]), tff.TensorType(np.int32, [None])
    tff.test.assert_type_assignable_from(loose, exact)
    for assertion in (tff.test.assert_types_equivalent, tff.test.assert_types_identical):
        with pytest.raises(AssertionError, match=r"int32\[\?\]"):
            assertion(loose, exact)
