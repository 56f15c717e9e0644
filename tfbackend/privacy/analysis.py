"""Follows the clients' data through a round's plan, to find what its noise covers.

A client's own values reach the server only through an aggregation, so every aggregation's result
is *exposed*, as is a tree's stored noise, and so is whatever is computed from either. Only a marked
clip, the sum that the noise's mark names, and that noise, in this order and with one bound, give a
value that is not.

An exposed output is listed. An exposed state, or an exposed input to the clip, is a leak: one
client could then move what the others contribute, in this round or in a later one.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence

from tfbackend.compiler import dependence, plan
from tfbackend.graphs import inspection
from tfbackend.language import leaves, text, types
from tfbackend.privacy import marks
from tfbackend.privacy.claim import Privacy

_MAX_NAMED = 3


def analyse(round_plan: plan.Plan, state: types.Type | None, output: types.Type) -> Privacy | None:
    """The privacy of a round; None if it has none of the library's noise.

    Args:
        round_plan: It takes the state first, and returns it first.
        state: The state's type without placements; None if there is no state.
        output: That of the rest of the result.
    """
    size = 0 if state is None else len(leaves.leaf_types(state))
    flow = _Flow(round_plan, size)
    if not flow.mechanisms:
        return None
    tree_state, leaks = flow.follow()
    exposed = [flow.exposed.get(var) for var in round_plan.results]
    in_state = [None if n in tree_state else cause for n, cause in enumerate(exposed[:size])]
    for cause in dict.fromkeys(filter(None, in_state)):
        assert state is not None
        paths = [path for path, _ in _parts(state, [each == cause for each in in_state])]
        leaks.append(f"{_state_names(paths)} depends on {cause}")
    not_private = [_output_name(*part) for part in _parts(output, list(map(bool, exposed[size:])))]
    if any(var.at_clients for var in round_plan.parameters[:size]):
        not_private.append("the state at the clients")
    if tree_state:
        not_private.append("a tree's own noise, which the state holds and an export does not")
    noises = tuple(mark.noise for mark in flow.mechanisms.values())
    return Privacy(noises, tuple(not_private), tuple(dict.fromkeys(leaks)), tuple(tree_state))


class _Flow:
    """The exposed variables of a plan.

    Attributes:
        mechanisms: The steps that add noise.
        exposed: Once `follow` has run, what each exposed variable depends on, in words.
    """

    def __init__(self, round_plan: plan.Plan, state_size: int) -> None:
        self._steps = plan.backward_slice(round_plan.results)
        self._state = round_plan.parameters[:state_size]
        self._new_state = round_plan.results[:state_size]
        self._mark_of = functools.cache(marks.mark_of)
        self._sources_of = functools.cache(dependence.output_sources)
        self._copies_of = functools.cache(dependence.copied_inputs)
        self.mechanisms = {
            step: mark
            for step in self._steps
            if isinstance(mark := self._mark(step), marks.NoiseMark)
        }
        self.exposed: dict[plan.Var, str] = {}

    def follow(self) -> tuple[list[int], list[str]]:
        """Returns where the state holds trees, and the leaks other than exposed state."""
        tree_state, leaks = [], []
        for step, mark in self.mechanisms.items():
            memory = zip(step.inputs[mark.totals + 1 :], step.outputs[mark.totals :], strict=True)
            for index, (old, new) in enumerate(memory):
                position = self._position_in_state(old, new)
                if position is None:
                    leaks.append(
                        f"the state of {_name(step)} does not go unchanged from each round to the "
                        "next, as tree aggregation needs"
                    )
                    continue
                tree_state.append(position)
                if index:  # The first is the number of rounds, which is no secret.
                    secret = f"the noise that {_name(step)} keeps in its state"
                    self.exposed[self._state[position]] = self.exposed[new] = secret
        for step in self._steps:
            if step in self.mechanisms:
                leaks += self._faults(step, self.mechanisms[step])
            elif isinstance(step, plan.Aggregate):
                cause = f"{step.intrinsic.uri}{_line(step)}, without noise"
                self.exposed.update(dict.fromkeys(step.outputs, cause))
            elif isinstance(step, plan.Local):
                self._pass_through(step)
                if written := inspection.written_files(step.computation):
                    leaks.append(f"{min(written)}{_line(step)} lets data go round by way of a file")
        return sorted(tree_state), leaks

    def _pass_through(self, step: plan.Local) -> None:
        causes = [self.exposed.get(var) for var in step.inputs]
        if any(causes):
            for var, sources in zip(step.outputs, self._sources_of(step.computation), strict=True):
                if cause := next(filter(None, (causes[n] for n in sources.inputs)), None):
                    self.exposed[var] = cause

    def _faults(self, step: plan.Step, mark: marks.NoiseMark) -> Iterator[str]:
        """Why the noise of this step may not hide a client."""
        totals, bound = step.inputs[: mark.totals], step.inputs[mark.totals]
        clip = self._clip_behind(totals, mark.summed_by)
        if clip is None or clip.inputs[-1] is not bound:
            yield f"{_name(step)} does not get a plain {mark.summed_by} of its clipped values"
        elif cause := next(filter(None, map(self.exposed.get, clip.inputs)), None):
            yield f"what each client gives to {_name(step)} depends on {cause}"
        if mark.is_seeded:
            yield f"{_name(step)} has a noise_seed, with which anyone can take the noise off again"

    def _clip_behind(self, totals: Sequence[plan.Var], summed_by: str) -> plan.Step | None:
        """The marked clip, if the totals are the sums of its tensors."""
        summed = totals[0].step if totals else None
        if not isinstance(summed, plan.Aggregate) or summed.outputs != tuple(totals):
            return None
        clip = summed.values[0].step
        is_sum = summed.intrinsic.uri == summed_by
        if is_sum and clip is not None and isinstance(self._mark(clip), marks.ClipMark):
            return clip if clip.outputs[:-1] == summed.values else None
        return None

    def _position_in_state(self, old: plan.Var, new: plan.Var) -> int | None:
        """The leaf of the state that a round reads as `old`, and replaces with `new`."""
        source = self._original(old)
        for position, pair in enumerate(zip(self._state, self._new_state, strict=True)):
            if pair[0] is source and self._original(pair[1]) is new:
                return position
        return None

    def _original(self, var: plan.Var) -> plan.Var:
        """The variable of which this one is a plain copy, or else itself."""
        while isinstance(var.step, plan.Local):
            copied = self._copies_of(var.step.computation)[var.step.outputs.index(var)]
            if copied is None:
                break
            var = var.step.inputs[copied]
        return var

    def _mark(self, step: plan.Step) -> marks.Mark | None:
        return self._mark_of(step.computation) if isinstance(step, plan.Local) else None


def _parts(
    value_type: types.Type, flags: Sequence[bool], path: str = ""
) -> Iterator[tuple[str, int]]:
    """The largest parts of a value whose leaves are all flagged: each path and number of leaves."""
    if len(flags) == 1 and flags[0]:
        yield leaves.leaf_paths(value_type, path)[0], 1
    elif flags and all(flags) and (path or not leaves.leaf_paths(value_type)[0][0].isalpha()):
        yield path, len(flags)
    elif any(flags):
        assert isinstance(value_type, types.StructType)
        for index, (name, field) in enumerate(value_type.items()):
            size = len(leaves.leaf_types(field))
            yield from _parts(field, flags[:size], text.extend_path(path, name, index))
            flags = flags[size:]


def _output_name(path: str, size: int) -> str:
    if not path:
        return "the round's output"
    return f"the metric {path}" if size == 1 else f"the metrics under {path}"


def _state_names(paths: Sequence[str]) -> str:
    more = f" and {len(paths) - _MAX_NAMED} more" * (len(paths) > _MAX_NAMED)
    return f"the state ({', '.join(paths[:_MAX_NAMED])}{more})" if paths[0] else "the state"


def _name(step: plan.Step) -> str:
    return f"the private mean{_line(step)}"


def _line(step: plan.Step) -> str:
    return f" at {step.source_line}" if step.source_line else ""
