"""Counts words over a table of (client, text), with each client's share capped and a secure sum.

    python examples/word_counts.py speeches.csv --client_column speaker --cap 5 --words love king

`program` is the same computation for the commands:

    tfbackend run examples/word_counts.py:program --data speeches.csv --client_column speaker \
        --rounds 1 --out counts
"""

import argparse
import collections
import sys
import tempfile
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

import beam_pipelines
import tfbackend as tff

WORDS = ("the", "and", "i", "you", "love", "king", "death", "time")
CAP = 10


def program(words: Sequence[str] = WORDS, cap: int = CAP) -> tff.Computation:
    """How often the clients use each word, where no client counts more than `cap` times a word."""
    vocabulary = list(dict.fromkeys(word.lower() for word in words))
    texts_type = tff.SequenceType(collections.OrderedDict(text=np.str_))

    @tff.tensorflow.computation(texts_type)
    def count(texts: tf.data.Dataset) -> tf.Tensor:
        def add_texts(counts: tf.Tensor, rows: dict[str, tf.Tensor]) -> tf.Tensor:
            text = tf.strings.reduce_join(rows["text"], separator=" ")
            # A word is a run of letters and apostrophes.
            letters = tf.strings.regex_replace(text, r"[^\pL']+", " ")
            tokens = tf.strings.split(tf.strings.lower(letters, encoding="utf-8"))
            matches = tf.equal(tokens[:, tf.newaxis], vocabulary)
            return counts + tf.reduce_sum(tf.cast(matches, tf.int64), axis=0)

        counts = texts.batch(100).reduce(tf.zeros(len(vocabulary), tf.int64), add_texts)
        return tf.minimum(counts, cap)

    @tff.tensorflow.computation(tff.TensorType(np.int64, [len(vocabulary)]))
    def by_word(totals: tf.Tensor) -> dict[str, tf.Tensor]:
        return collections.OrderedDict(zip(vocabulary, tf.unstack(totals), strict=True))

    @tff.federated_computation(tff.FederatedType(texts_type, tff.CLIENTS))
    def word_counts(texts: tff.Value) -> tff.Value:
        totals = tff.federated_secure_sum(tff.federated_map(count, texts), np.int64(cap))
        return tff.federated_map(by_word, totals)

    return word_counts


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description="Count words over a table of (client, text).")
    parser.add_argument("table", help="a file, a glob or a folder")
    parser.add_argument("--client_column", default="client")
    parser.add_argument("--text_column", help="needed if the table has more columns than the two")
    parser.add_argument("--words", nargs="+", default=WORDS, help="the vocabulary")
    parser.add_argument(
        "--cap", type=int, default=CAP, help="the most that a client adds to a word"
    )
    args = parser.parse_args(argv)

    with tempfile.TemporaryDirectory() as folder:
        try:
            run = beam_pipelines.run_rounds(
                program(args.words, args.cap),
                args.table,
                rounds=1,
                out=folder,
                client_column=args.client_column,
                columns=args.text_column,
            )
        except ValueError as error:
            sys.exit(str(error))
        assert run is not None
        for word, total in run.output().items():
            print(f"{word}\t{total}")


if __name__ == "__main__":
    main()
