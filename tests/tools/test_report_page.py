import html.parser

import pytest

from tfbackend.tools.report_page import comparison, markup, page, plots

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


def test_the_newest_evaluation_s_long_vector_is_plotted_once():
    losses = {"loss": list(range(20))}
    records = [
        {"round": 1, "clients": 3, "seconds": 1, "eval": {"now": losses, "in_all": losses}},
        {"round": 2, "clients": 3, "seconds": 1},
    ]
    texts = Page(page.render("run", records, markup.Html())).texts
    assert texts.count("loss (evaluation)") == texts.count("20 values of round 1") == 1


def test_metrics_come_before_the_facts_and_bookkeeping_after():
    record = {"round": 1, "clients": 3, "seconds": 1}
    record["output"] = {"client_work": {"num_examples": 3, "auc": 0.5}}
    texts = Page(page.render("run", [record], markup.Html(), {HOSTILE: HOSTILE})).texts
    order = ["Metrics", "client_work", "The run", HOSTILE, "Bookkeeping", "num_examples"]
    assert sorted(order, key=texts.index) == order


def test_a_comparison_has_a_line_for_each_run_and_keeps_text_as_text():
    def entry(name, outputs, **choices):
        records = [
            {"round": number, "clients": 3, "seconds": 1, "output": output}
            for number, output in enumerate(outputs, 1)
        ]
        return comparison.Entry(name, records, {}, {"Seed": "1", **choices})

    text = comparison.render(
        [
            entry("one", [{"loss": 4.0}, {"loss": 3.0}], Rate="0.1"),
            entry(HOSTILE, [{"loss": 5.0, HOSTILE: 7.0}], Rate=HOSTILE, Extra="x"),
            entry("empty", []),
        ]
    )
    found = Page(text)
    texts = [text for text in found.texts if text]
    assert "script" not in found.tags
    differs = texts[texts.index("What differs") + 4 : texts.index("Results")]
    assert differs == [
        "Rate",
        "0.1",
        HOSTILE,
        "\N{EM DASH}",
        "Extra",
        "\N{EM DASH}",
        "x",
        "\N{EM DASH}",
    ]
    assert texts[texts.index("In common") :] == ["In common", "Seed", "1"]
    assert texts[texts.index("Metrics") :][1:6] == ["loss", "one", "3", HOSTILE, "5"]
    loss_plot = text.split("<svg")[1].partition("</svg>")[0]
    assert [name for name, code in plots.COLOURS.items() if code in loss_plot] == ["blue", "orange"]
