"""Gathers, counts and caps what one client's dataset holds, inside a TensorFlow computation.

The `get_` functions take a dataset of batches of strings, and return vectors. With
`string_max_bytes`, longer strings are cut to that many bytes before they are compared.
"""

from typing import Any

import tensorflow as tf

from tfbackend.aggregators import checks

__all__ = [
    "get_all_elements",
    "get_capped_elements",
    "get_capped_elements_with_counts",
    "get_top_elements",
    "get_top_elements_with_counts",
    "get_top_multi_elements",
    "get_unique_elements",
    "get_unique_elements_with_counts",
    "to_stacked_tensor",
]

# Joining elements one at a time would copy them a quadratic number of times.
_JOINED_AT_ONCE = 2**16


def to_stacked_tensor(ds: tf.data.Dataset) -> Any:
    """Returns all the elements along a new first axis: the inverse of `from_tensor_slices`."""
    _check_dataset(ds, "ds")

    def no_rows(spec: tf.TypeSpec) -> tf.Tensor:
        if not (isinstance(spec, tf.TensorSpec) and spec.shape.is_fully_defined()):
            raise ValueError(
                f"Only dense tensors of a fully known shape can be stacked; got {ds.element_spec}. "
                "Unbatch the dataset, or batch it with drop_remainder=True."
            )
        return tf.zeros([0, *spec.shape], spec.dtype)

    def joined(stacked: Any, batch: Any) -> Any:
        return tf.nest.map_structure(lambda *parts: tf.concat(parts, axis=0), stacked, batch)

    empty = tf.nest.map_structure(no_rows, ds.element_spec)
    return ds.batch(_JOINED_AT_ONCE).reduce(empty, joined)


def get_all_elements(dataset: tf.data.Dataset, string_max_bytes: int | None = None) -> tf.Tensor:
    """Returns every string, in order."""
    _check_batches_of_strings(dataset)
    strings = to_stacked_tensor(dataset.unbatch())
    if string_max_bytes is None:
        return strings
    return tf.strings.substr(strings, 0, checks.count(string_max_bytes, "string_max_bytes"))


def get_unique_elements(dataset: tf.data.Dataset, string_max_bytes: int | None = None) -> tf.Tensor:
    """Returns each string once, in the order in which they first come."""
    return get_unique_elements_with_counts(dataset, string_max_bytes)[0]


def get_unique_elements_with_counts(
    dataset: tf.data.Dataset, string_max_bytes: int | None = None
) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns each string once, and how often it comes, as int64."""
    return _counted(get_all_elements(dataset, string_max_bytes))


def get_capped_elements(
    dataset: tf.data.Dataset,
    max_user_contribution: int,
    batch_size: int = 1,
    string_max_bytes: int | None = None,
) -> tf.Tensor:
    """Returns the strings of the first `max_user_contribution // batch_size` batches.

    There are never more than `max_user_contribution`, even if the batches exceed `batch_size`.
    """
    _check_batches_of_strings(dataset)
    cap = checks.count(max_user_contribution, "max_user_contribution")
    batches = dataset.take(cap // checks.count(batch_size, "batch_size"))
    return get_all_elements(batches, string_max_bytes)[:cap]


def get_capped_elements_with_counts(
    dataset: tf.data.Dataset,
    max_user_contribution: int,
    batch_size: int = 1,
    string_max_bytes: int | None = None,
) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns each string of `get_capped_elements` once, and how often it comes there."""
    return _counted(
        get_capped_elements(dataset, max_user_contribution, batch_size, string_max_bytes)
    )


def get_top_elements_with_counts(
    dataset: tf.data.Dataset, max_user_contribution: int, string_max_bytes: int | None = None
) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns the `max_user_contribution` commonest strings, in any order, and their counts.

    Of strings that are equally common, those that come first are kept.
    """
    cap = checks.count(max_user_contribution, "max_user_contribution")
    strings, counts = get_unique_elements_with_counts(dataset, string_max_bytes)
    kept = tf.cond(
        tf.size(counts) > cap,
        lambda: tf.math.top_k(counts, cap, sorted=False).indices,
        lambda: tf.range(tf.size(counts)),
    )
    return tf.gather(strings, kept), tf.gather(counts, kept)


def get_top_elements(
    dataset: tf.data.Dataset, max_user_contribution: int, string_max_bytes: int | None = None
) -> tf.Tensor:
    """Returns the `max_user_contribution` commonest strings, once each."""
    return get_top_elements_with_counts(dataset, max_user_contribution, string_max_bytes)[0]


def get_top_multi_elements(
    dataset: tf.data.Dataset, max_user_contribution: int, string_max_bytes: int | None = None
) -> tf.Tensor:
    """Returns the `max_user_contribution` commonest strings, each as often as it comes."""
    strings, counts = get_top_elements_with_counts(dataset, max_user_contribution, string_max_bytes)
    return tf.repeat(strings, counts)


def _counted(strings: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    distinct, _, counts = tf.unique_with_counts(strings, tf.int64)
    return distinct, counts


def _check_dataset(dataset: object, name: str) -> None:
    if not isinstance(dataset, tf.data.Dataset):
        raise TypeError(f"{name} must be a tf.data.Dataset; got {type(dataset).__name__}.")


def _check_batches_of_strings(dataset: tf.data.Dataset) -> None:
    _check_dataset(dataset, "dataset")
    spec = dataset.element_spec
    wanted = f"The dataset must hold vectors of strings, but holds {spec}."
    if isinstance(spec, tf.TensorSpec) and spec.shape.rank != 1:
        raise ValueError(f"{wanted} Batch single strings, and flatten larger tensors.")
    if not isinstance(spec, tf.TensorSpec) or spec.dtype != tf.string:
        raise TypeError(f"{wanted} Map each element to its text, as with tf.strings.as_string.")
