"""Counts all words of some speakers through an IBLT: `heavy_hitters.py MODULE [SPEECHES.csv]`.

The table has the columns `speaker` and `speech`. Without one, the words are drawn to resemble those
of Tiny Shakespeare: 300 speakers of very uneven size, with 200,000 words, 12,000 of them distinct.
"""

import collections
import csv
import importlib
import json
import re
import sys
import time

import numpy as np
import tensorflow as tf

BATCH, MAX_BYTES, CAPACITY = 100, 20, 20_000
tff = importlib.import_module(sys.argv[1])


def drawn_words():
    rng = np.random.default_rng(0)
    sizes = rng.multinomial(200_000, rng.dirichlet(np.full(300, 0.35))) + 1
    odds = 1 / np.arange(4, 15_000) ** 1.08
    return [[f"w{n}" for n in rng.choice(len(odds), size, p=odds / odds.sum())] for size in sizes]


def read_words(path):
    words = collections.defaultdict(list)
    with open(path, encoding="utf-8", newline="") as file:
        for row in csv.DictReader(file):
            words[row["speaker"]] += re.findall(r"[a-z']+", row["speech"].lower())
    return list(words.values())


speakers = read_words(sys.argv[2]) if sys.argv[2:] else drawn_words()
expected = collections.Counter(word.encode()[:MAX_BYTES] for words in speakers for word in words)
clients = [tf.data.Dataset.from_tensor_slices(words).batch(BATCH) for words in speakers]
count = tff.analytics.heavy_hitters.iblt.build_iblt_computation(
    capacity=CAPACITY, string_max_bytes=MAX_BYTES, batch_size=BATCH
)
seconds = []
for _ in range(2):
    start = time.perf_counter()
    found = count(clients)
    seconds.append(round(time.perf_counter() - start, 4))
    assert dict(zip(found.heavy_hitters, found.heavy_hitters_counts, strict=True)) == expected
figures = {"workload": "heavy_hitters", "first_round_s": seconds[0], "round_s": seconds[1]}
print(json.dumps(figures), flush=True)
