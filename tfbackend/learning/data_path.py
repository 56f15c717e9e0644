"""How a client's value reaches the model, in a learning process that the library built."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from tfbackend.language import types
from tfbackend.language.computation import Computation
from tfbackend.tracing.federated import federated_computation

if TYPE_CHECKING:
    from tfbackend.learning.models.core import ModelCore


@dataclasses.dataclass(frozen=True)
class DataPath:
    """A model, and what stands between a client and it.

    Attributes:
        model: The model.
        dataset_computations: Those that were composed before it, in the order of use.
        personalize: TensorFlow code, `(a client's state, weights) -> the weights that it uses`.
        no_evaluation: Why the model's plain evaluation cannot stand for the process's, if so.
    """

    model: ModelCore
    dataset_computations: tuple[Computation, ...] = ()
    personalize: Callable[[Any, Any], Any] | None = None
    no_evaluation: str | None = None

    def after(self, dataset_computation: Computation) -> DataPath:
        """The path that begins with one more dataset computation."""
        computations = (dataset_computation, *self.dataset_computations)
        return dataclasses.replace(self, dataset_computations=computations)

    def preprocess(self, client_type: types.Type) -> Computation:
        """From one client's value to the batches that the model is given."""

        @federated_computation(client_type)
        def batches(value: Any) -> Any:
            for computation in self.dataset_computations:
                value = computation(value)
            return value

        return batches
