import html.parser

import pytest

from tfbackend.tools.report_page import markup, page

HOSTILE = '<script>alert("$x^{$ & 名")</script>'


class Page(html.parser.HTMLParser):
    """What a browser would find in a page."""

    def __init__(self, text):
        super().__init__()
        self.tags, self.links, self.texts = [], [], []
        self.feed(text)

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.links += [value for name, value in attrs if name.endswith(("href", "src"))]

    def handle_data(self, data):
        self.texts.append(data.strip())


def render(outputs, title="run", **fields):
    records = [
        {"round": number, "clients": 3, "seconds": 0.1, "output": output, **fields}
        for number, output in enumerate(outputs, start=1)
    ]
    return page.render(title, records, markup.Html())


def test_names_and_values_stay_text():
    privacy = {"epsilon": 1.5, "delta": 1e-5, "sampling": "poisson", "not_private": [HOSTILE]}
    found = Page(
        render(
            [{HOSTILE: 1.0, "text": HOSTILE}],
            title=HOSTILE,
            failed_clients=1,
            failures=[{"client": HOSTILE, "cause": HOSTILE}],
            privacy=privacy,
        )
    )
    assert "script" not in found.tags
    # The heading, the tile, the chart, the client, the cause, and what is not private.
    assert found.texts.count(HOSTILE) == 6
    assert all(link.startswith("#") for link in found.links)


def test_training_and_evaluation_share_a_chart():
    found = Page(render([{"loss": 2.0}, {"loss": 1.0}], eval={"held_out": {"loss": 1.5}}))
    assert found.tags.count("svg") == 1 + 3  # The others: seconds, clients and lost clients.
    start = found.texts.index("training")
    assert found.texts[start : start + 4] == ["training", "1", "evaluation", "1.5"]


def test_rejected_and_failed_clients_are_totalled():
    found = Page(render([{"rejected_clients": 2}, {"rejected_clients": 3}], failed_clients=1))
    start = found.texts.index("rejected in all")
    assert found.texts[start : start + 4] == ["rejected in all", "5", "failed in all", "2"]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("outputs", "text"),
    [
        ([], "No round has been committed yet."),
        ([[]], "The rounds' output holds no numbers to plot."),
        ([{"file": "outputs/1.npy"}], '"outputs/1.npy"'),
        ([1.0, "NaN", "Infinity"], "Not finite in 2 rounds, first in round 2"),
        (["NaN"] * 300, "Not finite in 300 rounds, first in round 1"),
        ([1.7e308, -1.7e308, 5e-324, 2**63 - 1], "output"),
        ([[[1, 2.5, "NaN", 4]] * 5], "20 values of round 1"),
        ([[[1] * 13, [2]]], "Output of round 1"),
    ],
)
def test_odd_outputs_still_give_a_page(outputs, text):
    assert text in Page(render(outputs)).texts


def test_a_long_run_gives_a_small_page():
    short, long = (render({"loss": (n * 7919) % 101} for n in range(size)) for size in (500, 5000))
    assert len(long) < 1.2 * len(short) < 150_000
