"""An iterative process that trains or evaluates a model."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from tfbackend.compiler import normalise
from tfbackend.language import leaves, types
from tfbackend.language.computation import Computation
from tfbackend.language.placements import CLIENTS, SERVER
from tfbackend.learning import signatures
from tfbackend.learning.data_path import DataPath
from tfbackend.learning.model_export import ModelExport
from tfbackend.privacy import analysis, marks
from tfbackend.privacy.claim import Privacy
from tfbackend.templates.iterative import IterativeProcess


class LearningProcessOutput(NamedTuple):
    """What a round returns."""

    state: Any
    metrics: Any


class LearningProcess(IterativeProcess):
    """A process whose state holds a model, and whose rounds take the clients' data.

    The state may also be a struct of parts at the SERVER and at CLIENTS. `S` is then that struct
    without placements, as `initialize` returns it.

    Args:
        initialize_fn: `( -> S@SERVER)`.
        next_fn: `(<S@SERVER, {D}@CLIENTS> -> LearningProcessOutput(S@SERVER, M@SERVER))`.
        get_model_weights: `(S -> W)`.
        set_model_weights: `(<S, W> -> S)`.
        get_hparams_fn: `(S -> H)`. By default there are no hyperparameters.
        set_hparams_fn: `(<S, H> -> S)`.
        model_export: How to predict with `W`; or a function that works it out when first needed.
    """

    # Only the library's builders know it: a `next_fn` of the user's may do anything to the data.
    data_path: DataPath | None = None

    def __init__(
        self,
        initialize_fn: Computation,
        next_fn: Computation,
        get_model_weights: Computation,
        set_model_weights: Computation,
        *,
        get_hparams_fn: Computation | None = None,
        set_hparams_fn: Computation | None = None,
        model_export: ModelExport | Callable[[], ModelExport | None] | None = None,
    ) -> None:
        super().__init__(initialize_fn, next_fn)
        state_type = _unplaced(self.state_type)
        _check_next(next_fn)
        signatures.check_getter(get_model_weights, state_type, "get_model_weights")
        signatures.check_setter(set_model_weights, state_type, "set_model_weights")
        self._get_model_weights = get_model_weights
        self._set_model_weights = set_model_weights
        self._get_hparams, self._set_hparams = signatures.hparams_accessors(
            state_type, get_hparams_fn, set_hparams_fn
        )
        self._model_export = functools.cache(
            model_export if callable(model_export) else lambda: model_export
        )

    @property
    def get_model_weights(self) -> Computation:
        """Reads the model's weights out of a state."""
        return self._get_model_weights

    @property
    def set_model_weights(self) -> Computation:
        """Returns a state with other model weights."""
        return self._set_model_weights

    @property
    def get_hparams(self) -> Computation:
        """Reads the hyperparameters out of a state."""
        return self._get_hparams

    @property
    def set_hparams(self) -> Computation:
        """Returns a state with other hyperparameters."""
        return self._set_hparams

    @property
    def model_export(self) -> ModelExport | None:
        """The model's prediction graph, where the process knows it."""
        return self._model_export()

    @property
    def privacy(self) -> Privacy | None:
        """A round's noise and what goes round it; None if it has none of the library's noise."""
        next_fn: Any = self.next
        if not marks.adds_noise(next_fn):
            return None
        round_plan = normalise.normalise(next_fn.to_building_block())
        metrics = types.member_of(next_fn.type_signature.result[1])
        return analysis.analyse(round_plan, _unplaced(self.state_type), metrics)


def _unplaced(state: types.Type) -> types.Type:
    where = {getattr(part, "placement", None) for part in leaves.leaf_types(state)}
    if where == {SERVER, CLIENTS}:
        return leaves.map_types(types.member_of, state)
    return signatures.member_at(SERVER, state, "A learning process's state")


def _check_next(next_fn: Computation) -> None:
    _, data = signatures.parameters(next_fn, ("the state", "the clients' data"), "next_fn")
    signatures.member_at(CLIENTS, data, "The second argument of next_fn")
    result = next_fn.type_signature.result
    if getattr(result, "python_container", None) is not LearningProcessOutput:
        raise TypeError(
            "next_fn must return `learning.templates.LearningProcessOutput(state, metrics)`; "
            f"it returns {types.brief(result)}."
        )
    assert isinstance(result, types.StructType)
    signatures.member_at(SERVER, result[1], "The metrics that next_fn returns")
