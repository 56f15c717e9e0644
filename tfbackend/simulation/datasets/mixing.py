"""Makes clients more alike, or less, than they are."""

import numbers
from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from tfbackend.simulation.datasets.client_data import ClientData

_FLOAT32_STEPS = 1 << 24


def build_dataset_mixture(
    a: tf.data.Dataset, b: tf.data.Dataset, a_probability: float, seed: int | None = None
) -> tf.data.Dataset:
    """Returns, for each pair of elements of `a` and `b`, one of the two. It ends with the shorter.

    Args:
      a: A dataset.
      b: Another, with the same structure and dtypes.
      a_probability: The chance that an element is that of `a`.
      seed: Fixes the choices, though each pass over the result makes new ones.
    """
    if not tf.is_tensor(a_probability) and not 0 <= a_probability <= 1:
        raise ValueError(f"a_probability must be from 0 to 1; got {a_probability}.")
    _check_alike(a.element_spec, b.element_spec)

    def choose(pair: tuple[Any, Any], draw: tf.Tensor) -> Any:
        of_a, of_b = pair
        return tf.cond(draw < tf.cast(a_probability, tf.float32), lambda: of_a, lambda: of_b)

    return _with_draws(tf.data.Dataset.zip(a, b), seed).map(choose)


def build_single_label_dataset(
    dataset: tf.data.Dataset, label_key: str, desired_label: Any
) -> tf.data.Dataset:
    """Returns the elements, which must be dicts, that have `desired_label` under `label_key`."""
    spec = dataset.element_spec
    if not isinstance(spec, Mapping):
        raise TypeError(f"The elements must be dicts; they are {spec}. Map them to dicts first.")
    if label_key not in spec:
        raise KeyError(f"The elements have no {label_key!r}. Their keys are {list(spec)}.")
    shape = spec[label_key].shape
    if shape.rank is not None and shape.num_elements() != 1:
        raise ValueError(
            f"An element must have one label, but {label_key!r} has the shape {shape}. Select the "
            "label before batching."
        )
    return dataset.filter(lambda row: tf.equal(tf.reshape(row[label_key], []), desired_label))


def build_synthethic_iid_datasets(
    client_data: ClientData, client_dataset_size: int, shuffle_buffer_size: int = 10000
) -> tf.data.Dataset:
    """Returns an endless dataset of new clients, each a random draw from everyone's examples.

    A new client is a window, as from `tf.data.Dataset.window`: where an example is a dict of
    tensors, it is a dict of datasets. `tf.data.Dataset.zip` makes one dataset of that. The name
    is spelt as in TensorFlow Federated.

    Args:
      client_data: The examples.
      client_dataset_size: How many each new client gets.
      shuffle_buffer_size: How many are mixed at a time. Unless that is many clients' worth, the
        new clients still resemble the old.
    """
    sizes = {"client_dataset_size": client_dataset_size, "shuffle_buffer_size": shuffle_buffer_size}
    for name, size in sizes.items():
        if isinstance(size, numbers.Real) and size < 1:
            raise ValueError(f"{name} must be at least 1; got {size}.")
    examples = client_data.create_tf_dataset_from_all_clients()
    return examples.shuffle(shuffle_buffer_size).repeat().window(client_dataset_size)


def _with_draws(pairs: tf.data.Dataset, seed: int | None) -> tf.data.Dataset:
    """Gives each pair a number from 0 to just below 1."""
    if seed is not None and tf.executing_eagerly():
        # TensorFlow Federated's numbers. They need a variable, which a traced dataset cannot make.
        generator = tf.random.Generator.from_seed(seed)
        return pairs.map(lambda *pair: (pair, generator.uniform([])))
    bits = tf.data.Dataset.random(seed, rerandomize_each_iteration=True)
    draws = bits.map(lambda n: tf.cast(n % _FLOAT32_STEPS, tf.float32) / _FLOAT32_STEPS)
    return tf.data.Dataset.zip(pairs, draws)


def _check_alike(a_spec: Any, b_spec: Any) -> None:
    try:
        same = tf.nest.map_structure(lambda a, b: a.dtype == b.dtype, a_spec, b_spec)
    except (TypeError, ValueError):
        same = False
    if not all(tf.nest.flatten(same)):
        raise TypeError(
            f"The elements of a and b must have one structure and the same dtypes; got {a_spec} "
            f"and {b_spec}."
        )
