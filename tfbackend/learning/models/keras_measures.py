"""Which of a Keras model's outputs each metric measures, and the name that it is reported under."""

import collections
import itertools
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from tfbackend.learning import keras_names
from tfbackend.learning.metrics import counters, keras_metrics, totals
from tfbackend.learning.metrics.totals import Update
from tfbackend.learning.models import keras_outputs
from tfbackend.learning.models.batches import Batch
from tfbackend.learning.models.keras_loss import KerasLoss
from tfbackend.learning.models.keras_outputs import Outputs, is_nested
from tfbackend.learning.models.variable import BatchOutput

_OF_THE_BATCH = (keras_metrics.MeanLoss, counters.NumExamplesCounter, counters.NumBatchesCounter)


class _Role(NamedTuple):
    """The position of a metric's output, or None for all, and whether it sees sample weights."""

    output: int | None = None
    is_weighted: bool = False


class Measures:
    """A Keras model's metrics.

    Args:
        model: The model.
        loss: Its loss, which matches labels to outputs.
        specs: The specs of a batch.
        symbolic_output: Returns the model's output for such a batch.

    Attributes:
        named: The metrics, under the names that they are reported by.
    """

    def __init__(
        self, model: keras.Model, loss: KerasLoss, specs: Batch, symbolic_output: Callable[[], Any]
    ) -> None:
        self.named: keras_metrics.NamedMetrics = collections.OrderedDict()
        self._model = model
        self._loss = loss
        self._specs = specs
        self._symbolic_output = symbolic_output
        self._roles: dict[int, _Role] = {}
        self._takes_structures: dict[int, bool] = {}

    def add(self, given: Any, is_weighted: bool = False) -> None:
        """Adds metrics in any of the forms that `compile` takes them in."""
        if given is None:
            return
        if not is_nested(given):
            raise TypeError(
                "`metrics` must be a list of Keras metrics, or a mapping from outputs' names to "
                f"such lists; got {given!r}."
            )
        stems: dict[int | None, list[str]] = collections.defaultdict(list)
        given = keras.tree.map_structure(keras_metrics.instance, given)
        for metric, position in self._placed(given):
            stem = keras_names.stable_name(metric, stems[position])
            stems[position].append(stem)
            prefix = None if position is None else self._prefix(position)
            name = f"{prefix}_{stem}" if prefix else stem
            if is_weighted and name in self.named:
                name = f"{prefix}_weighted_{stem}" if prefix else f"weighted_{stem}"
            if position is not None and stems[position].count(stem) == 1:
                # Outputs that have no names are told apart by numbers.
                numbered = (keras_names.numbered_name(name, n) for n in itertools.count())
                name = next(each for each in numbered if each not in self.named)
            self.add_as(name, metric, _Role(position, is_weighted))

    def add_named(self, given: Mapping[str, Any], is_weighted: bool = False) -> None:
        """Adds metrics under their keys; but a key that names an output gives it that metric."""
        outputs = self._outputs() if is_nested(self._specs.y) else None
        names = outputs.names if outputs and len(outputs.values) > 1 else []
        if for_outputs := {key: value for key, value in given.items() if key in names}:
            self.add(for_outputs, is_weighted)
        for name, metric in given.items():
            if name not in names:
                is_taken = is_weighted and name in self.named
                role = _Role(None, is_weighted)
                self.add_as(f"weighted_{name}" if is_taken else name, metric, role)

    def add_as(self, name: str, metric: keras.metrics.Metric, role: _Role | None = None) -> None:
        """Adds one metric, and creates any variables of its that wait for a first batch."""
        keras_metrics.checked(metric)
        if name in self.named:
            raise ValueError(f"Two metrics are called {name!r}. Give each its own `name`.")
        if id(metric) in self._roles:
            raise ValueError(f"The metric {metric.name!r} is given twice. Make one for each use.")
        self.named[name] = metric
        self._roles[id(metric)] = role or _Role()
        if isinstance(metric, _OF_THE_BATCH):
            return
        if is_nested(self._specs.y):  # So that what has no match is refused now.
            self._updates(metric, self._specs, self._symbolic_output())
        # F1Score and R2Score, for example.
        if not getattr(metric, "_built", True) or not totals.variables(metric):
            for update in self._trial_updates(metric):
                update.apply(metric)
            metric.reset_state()

    def updates(
        self,
        metric: keras.metrics.Metric,
        batch: Batch,
        output: BatchOutput,
        is_weighted: bool = False,
    ) -> list[Update]:
        """What a metric is told about a batch. With `is_weighted`, any metric gets the weights."""
        if isinstance(metric, _OF_THE_BATCH):
            return [keras_metrics.update_for(metric, batch.y, output)]
        return self._updates(metric, batch, output.predictions, is_weighted)

    def check_summable(self) -> None:
        """Raises ValueError for a metric whose totals cannot be added up over clients."""
        for name, metric in self.named.items():
            if not totals.is_custom(metric) or isinstance(metric, _OF_THE_BATCH):
                continue
            try:
                problem = totals.why_not_summable(metric, self._trial_updates(metric))
            except Exception:  # It may rightly object to a made-up batch.
                continue
            if problem:
                raise ValueError(
                    f"The metric {name!r} would be wrong once its totals are summed over clients: "
                    f"{problem}. Keep only sums in its variables, and settings in plain "
                    "attributes. Or get each client's own figure, with "
                    "`learning.metrics.finalize_then_sample` or `FinalizeThenSampleFactory`."
                )

    def _outputs(self) -> Outputs:
        return Outputs(self._model, self._symbolic_output())

    def _prefix(self, position: int) -> str | None:
        outputs = self._outputs()
        return outputs.stable_name(position) if len(outputs.values) > 1 else None

    def _placed(self, given: Any) -> Iterator[tuple[keras.metrics.Metric, int | None]]:
        """Each metric, with the position of its output."""
        is_flat = not isinstance(given, Mapping) and not any(map(is_nested, given))
        if is_flat and None not in given:
            yield from self._placed_from_list(list(map(keras_metrics.checked, given)))
            return
        for position, part in enumerate(self._outputs().spread(given, "metrics")):
            for metric in keras.tree.flatten(part):
                if metric is not None:
                    yield keras_metrics.checked(metric), position

    def _placed_from_list(
        self, given: list[keras.metrics.Metric]
    ) -> Iterator[tuple[keras.metrics.Metric, int | None]]:
        """As many metrics as outputs are one for each, unless they were written for them all."""
        single = []
        if is_nested(self._specs.y) and len(given) > 1:
            outputs = self._outputs()
            single = [m for m in given if not self._is_whole(m, self._specs.y, outputs.structure)]
            single = single if len(single) == len(outputs.values) else []
        positions = {id(metric): position for position, metric in enumerate(single)}
        return ((metric, positions.get(id(metric))) for metric in given)

    def _is_whole(self, metric: keras.metrics.Metric, labels: Any, predictions: Any) -> bool:
        if isinstance(metric, _OF_THE_BATCH) or not (is_nested(labels) or is_nested(predictions)):
            return True
        if id(metric) not in self._takes_structures:
            verdict = keras_outputs.takes_structures(metric.update_state, labels, predictions)
            self._takes_structures[id(metric)] = verdict
        return self._takes_structures[id(metric)]

    def _updates(
        self,
        metric: keras.metrics.Metric,
        batch: Batch,
        predictions: Any,
        is_weighted: bool = False,
    ) -> list[Update]:
        position, always_weighted = self._roles[id(metric)]
        if not (is_weighted or always_weighted):
            batch = batch._replace(sample_weight=None)
        if position is None and self._is_whole(metric, batch.y, predictions):
            is_per_output = is_nested(batch.sample_weight) and not is_nested(predictions)
            if not is_per_output:
                return [Update(batch.y, predictions, batch.sample_weight)]
        outputs = Outputs(self._model, predictions)
        updates = self._loss.by_output(batch, outputs)
        if position is None and len({tuple(value.shape)[1:] for value in outputs.values}) > 1:
            raise ValueError(
                f"The model has {len(outputs.values)} outputs, and it is not clear which of them "
                f"the metric {metric.name!r} is for. Give `metrics` as a mapping from outputs' "
                "names to lists of metrics, or as one list for each output."
            )
        chosen = range(len(updates)) if position is None else [position]
        for each in chosen:
            if updates[each].labels is None:
                raise ValueError(
                    f"The metric {metric.name!r} needs labels for {outputs.describe(each)}. Add "
                    "them to `y`, or give the metric to another output by its name."
                )
        return [updates[each] for each in chosen]

    def _trial_updates(self, metric: keras.metrics.Metric) -> list[Update]:
        """A made-up batch, of values that suit any labels, probabilities or weights."""
        labels, weights, predictions = (
            keras.tree.map_structure(lambda spec, value=value: _filled(spec, value), specs)
            for specs, value in (
                (self._specs.y, 0),
                (self._specs.sample_weight, 1),
                (self._symbolic_output(), 0.5),
            )
        )
        return self._updates(metric, Batch(None, labels, weights), predictions)


def _filled(spec: Any, value: float) -> tf.Tensor | None:
    if spec is None:
        return None
    zeros = tf.zeros([1 if size is None else size for size in spec.shape], spec.dtype)
    return zeros if zeros.dtype in (tf.string, tf.bool) else zeros + tf.cast(value, zeros.dtype)
