import pytest

from tfbackend import errors
from tfbackend.tools import flags, main


def parse(line, beam_options=False):
    parser = flags.Parser("tfbackend try", beam_options=beam_options)
    parser.add_argument("tables", nargs="+")
    parser.add_argument("--rounds", type=flags.positive_int, default=1)
    parser.add_argument("--seed", type=flags.non_negative_int)
    parser.add_argument("--share", type=flags.fraction)
    parser.add_argument("--xla", action="store_true", default=None)
    parser.add_argument("--notes")
    return parser.parse(line.split())


def test_a_value_follows_a_space_or_an_equals_sign():
    args = parse("a.csv --rounds 3 b.csv --share=0.5 --seed=0 --notes=x=y")
    assert (args.tables, args.rounds, args.share) == (["a.csv", "b.csv"], 3, 0.5)
    assert (args.seed, args.notes, args.runner_args) == (0, "x=y", [])


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("", None),
        ("--xla", True),
        ("--noxla", False),
        ("--xla=True", True),
        ("--xla=false", False),
        ("--xla --noxla", False),
    ],
)
def test_a_switch_has_absl_s_spellings(words, expected):
    assert parse(f"{words} a.csv").xla is expected


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--roudns=3", "Unknown flag --roudns. Did you mean --rounds?"),
        ("a --ro 3", "Unknown flag --ro. Did you mean --rounds?"),
        ("a --norounds", "Unknown flag --norounds"),
        ("a --xla=maybe", "--xla is true or false, not 'maybe'"),
        ("a --rounds=0", "--rounds: expected a whole number of 1 or more, but got '0'"),
        ("a --rounds=ten", "but got 'ten'"),
        ("a --seed -1", "0 or more"),
        ("a --share=nan", "a number from 0 to 1"),
        ("--rounds=3", "required: tables"),
        ("a --direct_num_workers=2", "Unknown flag --direct_num_workers"),
        ("a -- --parallelism=2", "starts no runner"),
    ],
)
def test_a_bad_line_is_refused_with_the_cause(line, message):
    with pytest.raises(errors.InputError) as raised:
        parse(line)
    assert message in str(raised.value)
    assert "tfbackend try --help" in str(raised.value)


def test_beam_s_flags_and_all_after_the_dashes_go_to_the_runner():
    args = parse("a --direct_num_workers 2 b --streaming c --region=x -- --odd --help", True)
    assert args.tables == ["a", "b", "c"]
    expected = ["--direct_num_workers", "2", "--streaming", "--region=x", "--odd", "--help"]
    assert args.runner_args == expected


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("a --direct_num_worker=2", "Did you mean --direct_num_workers?"),
        ("a --direct_num_workers=two", "invalid int value: 'two'"),
        ("a --qqq=1", "put it after `--`"),
    ],
)
def test_beam_s_flags_are_checked_too(line, message):
    with pytest.raises(errors.InputError) as raised:
        parse(line, beam_options=True)
    assert message in str(raised.value)


def parse_run(line):
    return main.command_parser("run").parse(f"{line} --rounds 1 --out run".split())


@pytest.mark.parametrize(
    ("line", "data"),
    [
        ("p --data a b --data c", "a b c"),
        ("p --data=a b --take_over", "a b"),
        ("--data a p", "a"),
        ("--data a b p", "a b"),
        ("--data a --take_over p", "a"),
        ("--data a b --direct_num_workers 2 p", "a b"),
    ],
)
def test_data_takes_several_paths_but_not_the_program(line, data):
    args = parse_run(line)
    assert (args.program, args.data) == ("p", data.split())


@pytest.mark.parametrize("flag", ["--eval", "--client_column", "--seed", "--region"])
def test_a_later_value_overrides_with_a_warning(flag, caplog):
    parse_run(f"p --data a {flag} 11 {flag}=11")
    assert not caplog.messages
    assert "22" in str(parse_run(f"p --data a {flag} 11 {flag}=22"))
    assert caplog.messages == [f"{flag} is given twice, and takes one value. The later is used."]
