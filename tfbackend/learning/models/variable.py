"""The interface of a model that keeps its weights and metrics in variables."""

import abc
import collections
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import tensorflow as tf


class BatchOutput(NamedTuple):
    """What a model made of one batch: its mean loss, its predictions, and its size."""

    loss: Any = None
    predictions: Any = None
    num_examples: Any = None


class VariableModel(abc.ABC):
    """A model over `tf.Variable`s, all of which are created in its constructor."""

    @property
    @abc.abstractmethod
    def trainable_variables(self) -> Sequence[tf.Variable]:
        """The weights that an optimizer changes."""

    @property
    @abc.abstractmethod
    def non_trainable_variables(self) -> Sequence[tf.Variable]:
        """The other weights, which the server also holds."""

    @property
    @abc.abstractmethod
    def local_variables(self) -> Sequence[tf.Variable]:
        """What each client starts afresh and keeps to itself, such as the totals of metrics."""

    @property
    @abc.abstractmethod
    def input_spec(self) -> Any:
        """A structure of `tf.TensorSpec` that describes one batch."""

    @abc.abstractmethod
    def forward_pass(self, batch_input: Any, training: bool = True) -> BatchOutput:
        """Computes the loss of a batch, and updates the metrics."""

    @abc.abstractmethod
    def predict_on_batch(self, batch_input: Any, training: bool = True) -> Any:
        """Returns the predictions for a batch of features."""

    @abc.abstractmethod
    def report_local_unfinalized_metrics(self) -> collections.OrderedDict[str, Any]:
        """Returns each metric's totals so far, in a form that can be summed over clients."""

    @abc.abstractmethod
    def metric_finalizers(self) -> collections.OrderedDict[str, Callable[[Any], Any]]:
        """Returns, for each metric, the function from its totals to its value."""

    @abc.abstractmethod
    def reset_metrics(self) -> None:
        """Sets the metrics' totals back to their start."""
