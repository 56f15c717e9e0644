"""Finds the commonest words in a table of clients' texts, with no vocabulary given in advance.

    tfbackend run examples/heavy_hitters.py:program --data speeches.csv --client_column speaker \\
        --rounds 1 --out words
    python examples/heavy_hitters.py words
"""

import argparse
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

import beam_pipelines
import tfbackend as tff


@tff.tensorflow.computation(tff.SequenceType({"text": np.str_}))
def words(rows: tf.data.Dataset) -> tf.data.Dataset:
    """Batches of words, each a run of letters and apostrophes, in lower case."""

    def split(batch: dict[str, tf.Tensor]) -> tf.Tensor:
        text = tf.strings.reduce_join(batch["text"], separator=" ")
        letters = tf.strings.regex_replace(text, r"[^\pL']+", " ")
        return tf.strings.split(tf.strings.lower(letters, encoding="utf-8"))

    return rows.batch(1000).map(split)


def program(capacity: int = 20_000) -> tff.Computation:
    """Counts every word, if the clients have no more than `capacity` different ones."""
    count = tff.analytics.heavy_hitters.iblt.build_iblt_computation(
        capacity=capacity, string_max_bytes=24
    )
    return tff.simulation.compose_dataset_computation_with_computation(words, count)


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description="Print the commonest words of a run.")
    parser.add_argument("run", help="the folder of a run of this file's program")
    parser.add_argument("--top", type=int, default=10)
    args = parser.parse_args(argv)

    found = beam_pipelines.load_run(args.run).output()
    counts = zip(found["heavy_hitters"], found["heavy_hitters_counts"], strict=True)
    for word, count in list(counts)[: args.top]:
        print(f"{word.decode(errors='ignore')}\t{count}")
    if found["num_not_decoded"]:
        print("Some words are missing, since there are too many. Raise the capacity.")


if __name__ == "__main__":
    main()
