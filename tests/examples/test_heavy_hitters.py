import collections
import csv

import numpy as np
import pytest

import beam_pipelines
from examples import heavy_hitters
from tfbackend.tools.main import main


@pytest.mark.slow
def test_a_run_over_a_table_equals_a_plain_count(tmp_path, capsys):
    rng = np.random.default_rng(0)
    speeches = [
        (f"speaker {rng.integers(40)}", [f"é{'abcdefg'[n % 7] * (n // 7)}" for n in numbers])
        for numbers in rng.zipf(1.3, (300, 12)) % 140
    ]
    with open(tmp_path / "t.csv", "w", encoding="utf-8", newline="") as file:
        rows = [(who, ",\n".join(words).title()) for who, words in speeches]
        csv.writer(file).writerows([("who", "said"), *rows])
    program, out = f"{heavy_hitters.__file__}:program", str(tmp_path / "run")
    flags = ["--client_column=who", "--rounds=1", "--shards=3", "--set=capacity=300"]
    assert main(["run", program, "--data", str(tmp_path / "t.csv"), "--out", out, *flags]) == 0

    expected = collections.Counter(word.encode() for _, words in speeches for word in words)
    run = beam_pipelines.load_run(out)
    found = run.output()
    assert dict(zip(found["heavy_hitters"], found["heavy_hitters_counts"], strict=True)) == expected
    assert "privacy" not in run.records[0]  # The round reads the clock, which is no noise.

    capsys.readouterr()
    heavy_hitters.main([out, "--top=1"])
    [(word, count)] = expected.most_common(1)
    assert capsys.readouterr().out == f"{word.decode()}\t{count}\n"
