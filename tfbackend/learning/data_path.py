"""How a client's value reaches the model, in a learning process that the library built."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any

from tfbackend.language import types
from tfbackend.language.computation import Computation
from tfbackend.learning.models.batches import as_type
from tfbackend.learning.models.core import ModelCore
from tfbackend.tracing.federated import federated_computation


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

        # The model's own type has the names by which it finds `x`.
        batches_type = types.SequenceType(as_type(self.model.input_spec))
        as_batches = federated_computation(lambda dataset: dataset, batches_type)

        @federated_computation(client_type)
        def batches(value: Any) -> Any:
            for computation in self.dataset_computations:
                value = computation(value)
            return as_batches(value)

        return batches
