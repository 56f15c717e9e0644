"""How a client's value reaches the model, in a learning process that the library built."""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING, Any

from tfbackend.language import types
from tfbackend.language.computation import Computation
from tfbackend.tracing.federated import federated_computation

if TYPE_CHECKING:
    from tfbackend.learning.models.core import ModelCore


@dataclasses.dataclass(frozen=True)
class DataPath:
    """A model, and the dataset computations that were composed before it, in the order of use."""

    model: ModelCore
    dataset_computations: tuple[Computation, ...] = ()

    def after(self, dataset_computation: Computation) -> DataPath:
        """The path that begins with one more dataset computation."""
        return DataPath(self.model, (dataset_computation, *self.dataset_computations))

    def preprocess(self, client_type: types.Type) -> Computation:
        """From one client's value to the batches that the model is given."""

        @federated_computation(client_type)
        def batches(value: Any) -> Any:
            for computation in self.dataset_computations:
                value = computation(value)
            return value

        return batches
