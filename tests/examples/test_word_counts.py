import collections
import csv
import re

from examples import word_counts

SPEECHES = [
    ("Ann", "The cat, the CAT\nand the café's cat."),
    ("ann", "the end"),
    ("Bo", "Café... café? No cats; 3 cafés"),
    ("Ann", "the the"),
    ("Cy", "123"),
]
WORDS = ["the", "cat", "café", "café's", "absent"]


def test_the_counts_equal_a_plain_count_with_the_same_cap(tmp_path, capsys):
    with open(tmp_path / "t.csv", "w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([("who", "said"), *SPEECHES])
    used = collections.defaultdict(collections.Counter)
    for client, text in SPEECHES:
        used[client].update(re.findall(r"(?:[^\W\d_]|')+", text.lower()))
    expected = {word: sum(min(counts[word], 3) for counts in used.values()) for word in WORDS}
    assert expected["the"] == 4

    word_counts.main([str(tmp_path / "t.csv"), "--client_column=who", "--cap=3", "--words", *WORDS])
    assert capsys.readouterr().out == "".join(f"{word}\t{expected[word]}\n" for word in WORDS)
