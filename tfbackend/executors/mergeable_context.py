"""Runs a round as subrounds over several contexts, such as one for each remote worker."""

from __future__ import annotations

import asyncio
import itertools
from collections.abc import Callable, Sequence
from typing import Any

from tfbackend.compiler import mergeable
from tfbackend.executors import event_loops, execution_contexts, executors
from tfbackend.language import context_stack, leaves, placements, types
from tfbackend.runtime import cardinalities


class MergeableCompExecutionContext(context_stack.SyncContext):
    """Runs each call as subrounds over even shares of the clients, and merges them in order.

    Args:
        async_contexts: Where subrounds run. Each context runs one at a time.
        compiler_fn: Makes a computation's `MergeableCompForm`. Without it, only forms can run.
        transform_args: Applied to each call's argument.
        transform_result: Applied to each call's result.
        num_subrounds: By default, the number of contexts. No subround is left without clients. If
            the argument has none, each subround has its context's default number.
    """

    def __init__(
        self,
        async_contexts: Sequence[context_stack.AsyncContext],
        compiler_fn: Callable[[Any], mergeable.MergeableCompForm] | None = None,
        transform_args: Callable[[Any], Any] | None = None,
        transform_result: Callable[[Any], Any] | None = None,
        num_subrounds: int | None = None,
    ) -> None:
        self._contexts = list(async_contexts)
        for context in self._contexts:
            if not isinstance(context, context_stack.AsyncContext):
                raise TypeError(
                    f"Subrounds run in an AsyncContext, not a {type(context).__name__}."
                )
        self._num_subrounds = len(self._contexts) if num_subrounds is None else num_subrounds
        if not self._contexts or self._num_subrounds < 1:
            raise ValueError("A mergeable context needs at least one context and one subround.")
        self._compile = execution_contexts.cached_compiler(compiler_fn)
        self._transform_args, self._transform_result = transform_args, transform_result

    def invoke(self, comp: Any, arg: Any = None) -> Any:
        form = comp if isinstance(comp, mergeable.MergeableCompForm) else self._compile(comp)
        if not isinstance(form, mergeable.MergeableCompForm):
            raise ValueError(
                f"This context runs a MergeableCompForm, not a {type(form).__name__}. Give it a "
                "`compiler_fn`, such as `backends.native.compile_to_mergeable_comp_form`."
            )
        if arg is not None and self._transform_args is not None:
            arg = self._transform_args(arg)
        parts = _split(arg, form.up_to_merge.type_signature.parameter, self._num_subrounds)
        result = event_loops.run_to_completion(self._run(form, parts))
        return result if self._transform_result is None else self._transform_result(result)

    async def _run(self, form: mergeable.MergeableCompForm, parts: list[Any]) -> Any:
        total, *others = await self._call_on_each(form.up_to_merge, parts)
        for other in others:
            total = await self._contexts[0].invoke(form.merge, (total, other))
        result_type = form.after_merge.type_signature.result
        if not any(map(_differs_by_client, leaves.leaf_types(result_type))):
            parts = parts[:1]
        arguments = [total if part is None else (part, total) for part in parts]
        return _join(await self._call_on_each(form.after_merge, arguments), result_type)

    async def _call_on_each(self, comp: Any, arguments: list[Any]) -> list[Any]:
        waiting, results = enumerate(arguments), {}

        async def work(context: context_stack.AsyncContext, first: tuple[int, Any]) -> None:
            for index, argument in itertools.chain([first], waiting):
                results[index] = await context.invoke(comp, argument)

        await asyncio.gather(*map(work, self._contexts, waiting))
        return [results[index] for index in range(len(arguments))]


def _differs_by_client(part: types.Type) -> bool:
    return isinstance(part, types.FederatedType) and not part.all_equal


def _split(argument: Any, parameter: types.Type | None, num_subrounds: int) -> list[Any]:
    """Splits an argument's clients into an argument for each subround."""
    if parameter is None or not any(map(_differs_by_client, leaves.leaf_types(parameter))):
        return [argument] * num_subrounds
    if isinstance(argument, executors.Ingestable):
        return [argument]
    count = cardinalities.infer_cardinalities(argument, parameter).get(placements.CLIENTS, 0)
    values = leaves.flatten_value(argument, parameter)
    if count < 2 or any(isinstance(value, executors.Ingestable) for value in values):
        return [argument]
    num_subrounds = min(num_subrounds, count)
    edges = [count * index // num_subrounds for index in range(num_subrounds + 1)]
    is_split = list(map(_differs_by_client, leaves.leaf_types(parameter)))
    return [
        leaves.pack_value(
            [v[start:stop] if split else v for v, split in zip(values, is_split, strict=True)],
            parameter,
        )
        for start, stop in itertools.pairwise(edges)
    ]


def _join(results: list[Any], result_type: types.Type) -> Any:
    """Joins the subrounds' results: the clients' values of all, and the rest from the first."""
    columns = zip(*(leaves.flatten_value(result, result_type) for result in results), strict=True)
    joined = [
        list(itertools.chain(*column)) if _differs_by_client(part) else column[0]
        for column, part in zip(columns, leaves.leaf_types(result_type), strict=True)
    ]
    return leaves.pack_value(joined, result_type)


def create_mergeable_comp_execution_context(
    async_contexts: Sequence[context_stack.AsyncContext], num_subrounds: int | None = None
) -> MergeableCompExecutionContext:
    """A context that compiles each computation and runs it as subrounds over `async_contexts`."""
    return MergeableCompExecutionContext(
        async_contexts, mergeable.compile_to_mergeable_comp_form, num_subrounds=num_subrounds
    )


def set_mergeable_comp_execution_context(
    async_contexts: Sequence[context_stack.AsyncContext], num_subrounds: int | None = None
) -> None:
    """Makes `create_mergeable_comp_execution_context(...)` the default context."""
    context = create_mergeable_comp_execution_context(async_contexts, num_subrounds)
    context_stack.set_default_context(context)
