"""Federated Stack Overflow: the sentences of questions and answers, with a client for each user.

The posts are under the Creative Commons Attribution-ShareAlike 3.0 licence.
"""

import collections
import contextlib
import io
import itertools
import json
import numbers
import posixpath
import tarfile
import typing

import tensorflow as tf

from tfbackend import errors, namespaces, storage
from tfbackend.simulation.datasets import client_data, downloads, in_memory, published

_ELEMENT = {
    name: tf.TensorSpec([], tf.int64 if name == "score" else tf.string)
    for name in ("creation_date", "score", "tags", "title", "tokens", "type")
}
_SHA256 = {
    "stackoverflow.word_count": "1dc00256d6e527c54b9756d968118378ae14e6692c0b3b6cad470cdd3f0c519c",
    "stackoverflow.tag_count": "6fe281cec490d9384a290d560072438e7e2b377bbb823876ce7bd6f82696772d",
}

# Made-up questions, each with its score, tags and title.
_CSV = (95, "python|csv|file-io|generator", "reading a large csv file line by line")
_JOIN = (40, "postgresql|join|indexing|query-planner", "why is my join so slow ?")
_SHELL = (7, "bash|shell|quoting|filenames|for-loop", "looping over names with spaces")
_NULL = (-1, "java|nullpointerexception|debugging", "null pointer in a constructor")
_LOCK = (2, "c + +|multithreading|mutex|deadlock", "two threads hang ( c + + )")
_MADE_UP_POSTS = {
    "synthetic_1": [
        ("2012-03-14 10:02:41 UTC", *_CSV, "you can read one line at a time , lazily .", "answer"),
        ("2011-06-02 17:45:09 UTC", *_JOIN, "why does my query scan the whole table ?", "question"),
        ("2011-06-02 18:20:33 UTC", *_JOIN, "you can add an index on the foreign key .", "answer"),
    ],
    "synthetic_2": [
        (
            "2013-09-21 07:11:56 UTC",
            *_SHELL,
            "put quotes around each name : see <URL> too .",
            "answer",
        ),
        ("2014-01-30 22:38:12 UTC", *_NULL, "why is the field still null here ?", "question"),
        ("2014-01-30 22:38:12 UTC", *_NULL, "i don't set it anywhere else .", "question"),
    ],
    "synthetic_3": [
        ("2015-11-05 13:27:48 UTC", *_LOCK, "always take both locks in the same order .", "answer"),
        ("2015-11-05 13:27:48 UTC", *_LOCK, "then no thread waits for its neighbour .", "answer"),
    ],
}


def load_data(
    cache_dir: storage.Path | None = None,
) -> tuple[client_data.ClientData, client_data.ClientData, client_data.ClientData]:
    """Returns the training, the held-out and the test data. Downloads them once.

    A tenth of the users are held out. The others' posts from before 2018 are for training, and
    their later ones for testing. An element is one sentence: `tokens`, with spaces between them;
    its post's `creation_date` and `type` (`question` or `answer`); and the question's `score`,
    `title` and `tags`, with `|` between them. The score is an int64, and the rest are strings.

    Args:
      cache_dir: The folder for `stackoverflow.sqlite`. By default `~/.tff`.
    """
    path = downloads.database("stackoverflow.sqlite", cache_dir)
    return (
        published.split(path, "train", _ELEMENT),
        published.split(path, "heldout", _ELEMENT),
        published.split(path, "test", _ELEMENT),
    )


def load_word_counts(
    cache_dir: storage.Path | None = None, vocab_size: int | None = None
) -> collections.OrderedDict[str, int]:
    """Returns how many training clients use each word, commonest first. Downloads that once.

    Args:
      cache_dir: The folder for `datasets/stackoverflow.word_count.tar.bz2`. By default `~/.keras`.
      vocab_size: How many words to read. By default all.
    """
    if not isinstance(vocab_size, numbers.Integral | None):
        raise TypeError(f"vocab_size must be an integer or None; got {vocab_size!r}.")
    if vocab_size is not None and vocab_size < 1:
        raise ValueError(f"vocab_size must be at least 1, or None for all; got {vocab_size}.")
    with _counts_file("stackoverflow.word_count", cache_dir) as lines:
        pairs = map(str.split, itertools.islice(lines, vocab_size))
        return collections.OrderedDict((word, int(count)) for word, count in pairs)


def load_tag_counts(cache_dir: storage.Path | None = None) -> collections.OrderedDict[str, int]:
    """Returns how many training clients use each tag, commonest first. Downloads that once.

    Args:
      cache_dir: The folder for `datasets/stackoverflow.tag_count.tar.bz2`. By default `~/.keras`.
    """
    with _counts_file("stackoverflow.tag_count", cache_dir) as file:
        return collections.OrderedDict(collections.Counter(json.load(file)).most_common())


def get_synthetic() -> client_data.ClientData:
    """Returns three made-up users, with two or three sentences each. It needs no download."""
    clients = create_synthetic_data_dictionary()
    for columns in clients.values():
        columns["score"] = columns["score"].numpy()
    return in_memory.TestClientData(clients)


def create_synthetic_data_dictionary() -> dict[str, collections.OrderedDict[str, typing.Any]]:
    """Returns the columns of each synthetic client: lists of bytes, and a tensor of scores."""
    return {
        user: collections.OrderedDict(
            (name, tf.constant(cells, tf.int64) if name == "score" else [*map(str.encode, cells)])
            for name, cells in zip(_ELEMENT, zip(*posts, strict=True), strict=True)
        )
        for user, posts in _MADE_UP_POSTS.items()
    }


def get_synthetic_word_counts() -> collections.OrderedDict[str, int]:
    """Returns how often each word is in the synthetic data, commonest first."""
    return _synthetic_counts("tokens", " ")


def get_synthetic_tag_counts() -> collections.OrderedDict[str, int]:
    """Returns how often each tag is in the synthetic data, commonest first."""
    return _synthetic_counts("tags", "|")


def _synthetic_counts(column: str, separator: str) -> collections.OrderedDict[str, int]:
    cells = (
        cell for client in create_synthetic_data_dictionary().values() for cell in client[column]
    )
    counts = collections.Counter(part for cell in cells for part in cell.decode().split(separator))
    return collections.OrderedDict(counts.most_common())


@contextlib.contextmanager
def _counts_file(name: str, cache_dir: storage.Path | None) -> typing.Iterator[typing.TextIO]:
    """Reads a file where it lies in its archive, whose hash vouches for it as no copy's would."""
    path = downloads.archive(f"{name}.tar.bz2", _SHA256[name], cache_dir)
    with tarfile.open(path) as archive:
        for member in archive:
            if posixpath.normpath(member.name) == name and (file := archive.extractfile(member)):
                yield io.TextIOWrapper(file, "utf-8")
                return
    raise errors.DamageError(f"{path} holds no file named {name}.")


namespaces.publish(__name__)
