import collections
import math
import random
from fractions import Fraction

import dp_accounting
import pytest

import tfbackend as tff
from tests.privacy.programs import by_hand, tree_by_hand
from tfbackend.privacy import accounting, cycle
from tfbackend.privacy.accounting import Charge, Spent
from tfbackend.privacy.claim import Noise, Tree


def epsilon(*charges, delta=1e-5):
    return Spent(tuple(Charge(*each) for each in charges)).epsilon(delta)


@pytest.mark.parametrize(
    "charges",
    [
        [(1.0, 0.01, 100)],
        [(1.1, 0.02, 5001)],
        [(2.0, 1.0, 3)],
        [(2.0, 0.5, 7), (1.0, 0.1, 3)],
        [(1.0, 0.1, 3), (3.0, 1.0, 2), (4.0, 1.0, 1)],
    ],
)
def test_epsilon_is_that_of_the_tighter_accountant(charges):
    assert epsilon(*charges, delta=1e-6) == by_hand(*charges, delta=1e-6)


def test_the_renyi_accountant_takes_over_where_the_grid_gives_out():
    event = dp_accounting.PoissonSampledDpEvent(0.1, dp_accounting.GaussianDpEvent(2.0))
    renyi = dp_accounting.rdp.RdpAccountant().compose(event, 5).get_epsilon(1e-18)
    assert epsilon((2.0, 0.1, 5), delta=1e-18) == pytest.approx(renyi)
    assert 1e5 < epsilon((1e-3, 0.5, 1)) < math.inf
    assert (epsilon((0.0, 0.1, 1)), epsilon((0.0, 0.1, 0))) == (math.inf, 0)


def test_the_epsilons_of_the_manual():
    share = Fraction(1, 100)
    in_turns = accounting.in_turns(
        [Noise(1.0, 100, Tree())], cycle.Cycle(((1, share),)), 100, share
    )
    assert in_turns.epsilon(1e-5) == tree_by_hand(1.0, 100)
    found = [epsilon((1.0, 0.01, 100)), epsilon((1.0, 1.0, 100)), in_turns.epsilon(1e-5)]
    assert [f"{each:.2g}" for each in found] == ["0.72", "92", "15"]


def nodes_ending_at(number, tree):
    """Each as its range of rounds."""
    if tree is None:
        return [range(number, number + 1)]
    start, size = 0, tree.warmup or tree.period or number
    while start + size < number:
        start, size = start + size, tree.period or number
    widths = (2**level for level in range(9) if (number - start) % 2**level == 0)
    return [range(number - width + 1, number + 1) for width in widths]


@pytest.mark.parametrize("seed", range(40))
def test_no_client_moves_a_tree_further_than_the_bound(seed):
    rng = random.Random(seed)
    rounds, change = rng.randint(1, 40), rng.randint(2, 40)
    shares = [Fraction(rng.randint(1, 12), 12) ** rng.randint(1, 2) for _ in range(2)]
    tree = rng.choice([None, Tree(), Tree(rng.randint(0, 5), rng.randint(1, 9))])
    undone = [rng.randint(1, rounds) for _ in range(rng.randint(0, 2))]
    moved = []
    for place in range(144):
        taken, position = collections.Counter(), Fraction(0)
        for number in range(1, rounds + 1):
            share = shares[number >= change]
            taken[number] = (Fraction(place, 144) - position) % 1 < share
            position += share
        nodes = [
            node for n in [*range(1, rounds + 1), *undone] for node in nodes_ending_at(n, tree)
        ]
        moved.append(sum(sum(taken[n] for n in node) ** 2 for node in nodes))
    arcs = cycle.Cycle(((1, shares[0]), (change, shares[1])))
    assert max(moved) <= cycle.squared_sensitivity(tree, arcs, rounds, max(shares), undone)


def test_the_bound_is_exact_for_whole_turns_of_a_power_of_two():
    share = Fraction(1, 4)  # In 16 rounds: 4 in nodes of 1, 2 and 4; 2 and 2 in those of 8; then 4.
    assert cycle.squared_sensitivity(Tree(), cycle.Cycle(((1, share),)), 16, share) == 12 + 8 + 16


def test_noise_for_epsilon_refuses_what_cannot_be():
    sizes = {"rounds": 10, "clients_per_round": 5, "population": 50}
    for change, message in [
        ({"population": 4}, "the population is 4"),
        ({"delta": 0}, "delta must"),
        ({"restart_frequency": 8}, "tree=True"),
        ({"rounds": 10**14, "seeded": True}, "No noise_multiplier"),
    ]:
        with pytest.raises(ValueError, match=message):
            tff.aggregators.noise_for_epsilon(1.0, **sizes | change)
