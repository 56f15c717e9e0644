"""Files in the formats of TensorFlow Federated's published datasets, written without our code."""

import contextlib
import sqlite3

import numpy as np
import tensorflow as tf

_SCHEMA = """
PRAGMA synchronous = OFF;
CREATE TABLE examples (
    split_name TEXT NOT NULL, client_id TEXT NOT NULL, serialized_example_proto BLOB NOT NULL
);
CREATE INDEX by_client ON examples (client_id);
CREATE INDEX by_split ON examples (split_name, client_id);
CREATE TABLE client_metadata (
    client_id TEXT NOT NULL, split_name TEXT NOT NULL, num_examples INTEGER NOT NULL
);
"""
SPLITS = {
    "emnist_all": ["digits_only_train", "digits_only_test", "all_train", "all_test"],
    "cifar100": ["train", "test"],
    "shakespeare": ["train", "test"],
    "stackoverflow": ["train", "heldout", "test"],
}


def write(folder, name, sizes=(3, 1)):
    """Writes `<name>.sqlite`, and returns its rows by split and client. Ids are out of order."""
    random = np.random.RandomState(0)
    rows = {
        split: {
            f"{split}_{9 - number}": [_row(name, random) for _ in range(size)]
            for number, size in enumerate(sizes)
        }
        for split in SPLITS[name]
    }
    with contextlib.closing(sqlite3.connect(f"{folder}/{name}.sqlite")) as database, database:
        database.executescript(_SCHEMA)
        for split, clients in rows.items():
            for client, own in clients.items():
                records = [(split, client, _serialized(row)) for row in own]
                database.executemany("INSERT INTO examples VALUES (?, ?, ?)", records)
                database.execute(
                    "INSERT INTO client_metadata VALUES (?, ?, ?)", (client, split, len(own))
                )
    return rows


def _row(name, random):
    def text():
        return f"café {random.randint(1000)}\n".encode()

    if name == "emnist_all":
        return {"label": random.randint(10), "pixels": random.rand(28, 28).astype(np.float32)}
    if name == "cifar100":
        image = random.randint(256, size=(32, 32, 3))
        return {"coarse_label": random.randint(20), "image": image, "label": random.randint(100)}
    if name == "shakespeare":
        return {"snippets": text()}
    texts = {key: text() for key in ("tags", "title", "tokens", "type")}
    return {"creation_date": text(), "score": random.randint(-5, 5), **texts}


def _serialized(row):
    example = tf.train.Example()
    for name, value in row.items():
        values = np.ravel(value)
        kind = {"S": "bytes_list", "i": "int64_list", "f": "float_list"}[values.dtype.kind]
        getattr(example.features.feature[name], kind).value.extend(values.tolist())
    return example.SerializeToString()
