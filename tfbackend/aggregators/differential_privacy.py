"""The differentially private means: DP-FedAvg's and DP-FTRL's, with a fixed or an adaptive clip.

Fixed clipping is from McMahan et al. (2018), "Learning Differentially Private Recurrent Language
Models". For adaptive clipping see `quantile`, and for trees `noise`.
"""

from __future__ import annotations

import collections
import dataclasses
import numbers
import warnings
from typing import Any, NamedTuple

from tfbackend.aggregators import checks
from tfbackend.aggregators.factory import (
    UnweightedAggregationFactory,
    build_process,
)
from tfbackend.aggregators.noise import TreeNoise
from tfbackend.aggregators.noisy_mean import Mechanism, NoisyMean
from tfbackend.aggregators.private_clipping import (
    AdaptiveClipping,
    Clipping,
    FixedClipping,
    TreeClipping,
)
from tfbackend.aggregators.quantile import NoisyQuantile, QuantileQuery
from tfbackend.aggregators.sum import sum_by_default
from tfbackend.graphs import specs
from tfbackend.language import leaves, types
from tfbackend.privacy.claim import Tree
from tfbackend.templates.aggregation import AggregationProcess
from tfbackend.tracing import operators


class DPAggregatorState(NamedTuple):
    """The state of a private mean.

    The amount of noise is in the graph and not here, so that a state taken from another run can
    never change the mechanism that is being accounted for.

    Attributes:
        query_state: An adaptive clipping norm, or empty; with a tree, a `TreeQueryState`.
        agg_state: That of the process that sums.
    """

    query_state: Any
    agg_state: Any


class TreeQueryState(NamedTuple):
    """The clipping norm's state, and the tree's. Whoever sees the tree's can remove its noise."""

    clipping: Any
    tree: Any


@dataclasses.dataclass(frozen=True)
class _Query:
    """A clipping rule, the noise on the sum, and the tensors that a value must have."""

    clipping: Clipping
    mechanism: Mechanism
    record_type: types.Type | None = None


class DifferentiallyPrivateFactory(UnweightedAggregationFactory):
    """A mean with differential privacy. Make one with any of the class methods.

    Each client's whole value is clipped to one Euclidean norm; a value that is not finite counts
    as zeros. The server adds noise to the sum and divides by `clients_per_round`, however many
    clients took part. The measurements are `dp_query_metrics`, which holds the next round's norm
    if that adapts, and `dp`, which holds those of `record_aggregation_factory`.
    """

    def __init__(
        self, query: _Query, record_aggregation_factory: UnweightedAggregationFactory | None = None
    ) -> None:
        if not isinstance(query, _Query):
            raise TypeError(
                "TensorFlow Privacy's queries are not supported. Use DifferentiallyPrivateFactory"
                ".gaussian_fixed, .gaussian_adaptive, .tree_aggregation or .tree_adaptive."
            )
        self._query = query
        self._sum_factory = sum_by_default(record_aggregation_factory, "record_aggregation_factory")

    @classmethod
    def gaussian_fixed(
        cls, noise_multiplier: float, clients_per_round: float, clip: float
    ) -> DifferentiallyPrivateFactory:
        """Returns a private mean with a fixed clipping norm.

        Args:
          noise_multiplier: The deviation of the noise on the sum, over `clip`.
          clients_per_round: The expected size of a cohort, by which the sum is divided.
          clip: The largest norm that a client's value may have.
        """
        mechanism = checked_mechanism(noise_multiplier, clients_per_round)
        return cls(_Query(FixedClipping(checks.positive(clip, "clip")), mechanism))

    @classmethod
    def gaussian_adaptive(
        cls,
        noise_multiplier: float,
        clients_per_round: float,
        initial_l2_norm_clip: float = 0.1,
        target_unclipped_quantile: float = 0.5,
        learning_rate: float = 0.2,
        clipped_count_stddev: float | None = None,
    ) -> DifferentiallyPrivateFactory:
        """Returns a private mean whose clipping norm follows a quantile of the clients' norms.

        Args:
          noise_multiplier: What a round spends in all, as the multiplier of one Gaussian
            mechanism. The count takes a share, so the sum gets somewhat more noise than this.
          clients_per_round: The expected size of a cohort, by which the sum is divided.
          initial_l2_norm_clip: The clipping norm of the first round.
          target_unclipped_quantile: The share of clients that should be left unclipped.
          learning_rate: A round changes the norm by a factor of at most `exp(learning_rate)`.
          clipped_count_stddev: The deviation of the noise on the count of unclipped clients. By
            default a twentieth of `clients_per_round`, or none if `noise_multiplier` is 0.
        """
        whole = checked_mechanism(noise_multiplier, clients_per_round)
        rate = checks.not_negative(learning_rate, "learning_rate")
        query = _quantile_query(initial_l2_norm_clip, target_unclipped_quantile, rate)
        on_sum, on_count = split_noise(whole, clipped_count_stddev)
        return cls(_Query(AdaptiveClipping(NoisyQuantile(query, on_count)), on_sum))

    @classmethod
    def tree_aggregation(
        cls,
        noise_multiplier: float,
        clients_per_round: float,
        l2_norm_clip: float,
        record_specs: Any,
        noise_seed: int | None = None,
        use_efficient: bool = True,
        record_aggregation_factory: UnweightedAggregationFactory | None = None,
    ) -> DifferentiallyPrivateFactory:
        """Returns DP-FTRL's mean, whose noise largely cancels as the rounds are added up.

        Args:
          noise_multiplier: The deviation of the noise on each node of the tree, over the norm.
          clients_per_round: The expected size of a cohort, by which the sum is divided.
          l2_norm_clip: The largest norm that a client's value may have.
          record_specs: The `tf.TensorSpec`s of a value. It may have more, as moving statistics.
          noise_seed: Fixes the noise, for tests. A run then claims no epsilon.
          use_efficient: Whether a node's estimate also uses its children, for less noise.
          record_aggregation_factory: Sums the clipped values. A run claims an epsilon only with
            the default, `SumFactory()`.
        """
        noise = TreeNoise(Tree(), bool(use_efficient), _checked_seed(noise_seed))
        mechanism = checked_mechanism(noise_multiplier, clients_per_round, noise)
        clipping = FixedClipping(checks.positive(l2_norm_clip, "l2_norm_clip"))
        query = _Query(clipping, mechanism, specs.tensorflow_to_type(record_specs))
        return cls(query, record_aggregation_factory)

    @classmethod
    def tree_adaptive(
        cls,
        noise_multiplier: float,
        clients_per_round: float,
        record_specs: Any,
        initial_l2_norm_clip: float = 0.1,
        restart_warmup: int = 128,
        restart_frequency: int = 1024,
        target_unclipped_quantile: float = 0.5,
        clip_learning_rate: float = 0.2,
        clipped_count_stddev: float | None = None,
        noise_seed: int | None = None,
    ) -> DifferentiallyPrivateFactory:
        """Returns `tree_aggregation` with a clipping norm that adapts each time the tree restarts.

        The norm is estimated as in `gaussian_adaptive`, whose `learning_rate` is
        `clip_learning_rate` here. The other arguments are as there, or as in `tree_aggregation`.

        Args:
          restart_warmup: How many rounds the first tree has. They use `initial_l2_norm_clip`.
          restart_frequency: How many rounds each later tree has.
        """
        tree = checked_tree(restart_warmup, checks.count(restart_frequency, "restart_frequency"))
        noise = TreeNoise(tree, seed=_checked_seed(noise_seed))
        whole = checked_mechanism(noise_multiplier, clients_per_round, noise)
        rate = checks.not_negative(clip_learning_rate, "clip_learning_rate")
        query = _quantile_query(initial_l2_norm_clip, target_unclipped_quantile, rate)
        on_sum, on_count = split_noise(whole, clipped_count_stddev)
        if noise.seed is not None:  # The count must not repeat the draws of the sum.
            on_count = dataclasses.replace(on_count, tree=TreeNoise(tree, seed=~noise.seed))
        clipping = TreeClipping(NoisyQuantile(query, on_count), noise)
        return cls(_Query(clipping, on_sum, specs.tensorflow_to_type(record_specs)))

    def create(self, value_type: types.Type) -> AggregationProcess:
        checks.check_floats(value_type, "DifferentiallyPrivateFactory")
        clipping, mechanism = self._query.clipping, self._query.mechanism
        if self._query.record_type is not None:
            _check_records(self._query.record_type, value_type)
        mean = NoisyMean(mechanism, value_type, self._sum_factory)

        def state_of(clip_state: Any, memory: Any, sum_state: Any) -> DPAggregatorState:
            if mechanism.tree is None:
                return DPAggregatorState(clip_state, sum_state)
            both = operators.federated_zip(TreeQueryState(clip_state, memory))
            return DPAggregatorState(both, sum_state)

        def start() -> DPAggregatorState:
            return state_of(clipping.start(), mean.first_memory(), mean.summing.initialize())

        def step(state: Any, value: Any) -> tuple[Any, Any, Any]:
            clip_state, memory = state.query_state if mechanism.tree else (state.query_state, None)
            done = mean(value, clipping.report(clip_state), memory, state.agg_state)
            clip_state, metrics = clipping.advance(clip_state, done.norms)
            return (
                state_of(clip_state, done.memory, done.summed.state),
                done.mean,
                collections.OrderedDict(dp_query_metrics=metrics, dp=done.summed.measurements),
            )

        return build_process(start, step, value_type)


def checked_mechanism(
    noise_multiplier: object, clients_per_round: object, tree: TreeNoise | None = None
) -> Mechanism:
    """The mechanism for a user's arguments of these names."""
    multiplier = checks.not_negative(noise_multiplier, "noise_multiplier")
    return Mechanism(multiplier, checks.positive(clients_per_round, "clients_per_round"), tree)


def checked_tree(restart_warmup: int | None, restart_frequency: int | None) -> Tree:
    """The tree for a user's arguments of these names."""
    return Tree(
        checks.count(restart_warmup, "restart_warmup") if restart_warmup else 0,
        0 if restart_frequency is None else checks.count(restart_frequency, "restart_frequency"),
    )


def split_noise(whole: Mechanism, count_stddev: float | None) -> tuple[Mechanism, Mechanism]:
    """Mechanisms for the sum and for a count of clients, which together spend as `whole` would."""
    total = whole.multiplier
    if count_stddev is None:
        count_stddev = whole.clients_per_round / 20 if total else 0.0
    # A client moves the centred count by at most 1/2.
    on_count = 2 * checks.not_negative(count_stddev, "clipped_count_stddev")
    if total and on_count <= total:
        raise ValueError(
            f"With clipped_count_stddev={on_count / 2:g}, the count of clipped clients alone "
            f"would spend all that noise_multiplier={total:g} allows. Set it above {total / 2:g}; "
            f"its default gets there with more than {10 * total:g} clients_per_round. Or use "
            "DifferentiallyPrivateFactory.gaussian_fixed, which needs no count."
        )
    on_sum = total and (total**-2 - on_count**-2) ** -0.5
    if total and on_sum >= 2 * total:
        warnings.warn(
            "The count of clipped clients takes most of the privacy budget, so the updates get "
            f"{on_sum / total:.1f} times the noise. Raise clipped_count_stddev or "
            "clients_per_round.",
            stacklevel=3,
        )
    sum_mechanism = dataclasses.replace(whole, multiplier=on_sum)
    return sum_mechanism, dataclasses.replace(whole, multiplier=on_count)


def adaptive_mean(on_sum: Mechanism, on_count: Mechanism) -> DifferentiallyPrivateFactory:
    """`gaussian_adaptive` with its defaults, for noise that is split already."""
    quantile = NoisyQuantile(QuantileQuery(0.1, 0.5, 0.2), on_count)
    return DifferentiallyPrivateFactory(_Query(AdaptiveClipping(quantile), on_sum))


def _quantile_query(first_clip: object, target: object, learning_rate: float) -> QuantileQuery:
    return QuantileQuery(
        checks.positive(first_clip, "initial_l2_norm_clip"),
        checks.probability(target, "target_unclipped_quantile"),
        learning_rate,
    )


def _checked_seed(seed: object) -> int | None:
    if seed is not None and not isinstance(seed, numbers.Integral):
        raise TypeError(f"noise_seed must be an integer or None; got {seed!r}.")
    return None if seed is None else int(seed)


def _check_records(record_type: types.Type, value_type: types.Type) -> None:
    def shapes(of: types.Type) -> collections.Counter[Any]:
        return collections.Counter(getattr(leaf, "shape", None) for leaf in leaves.leaf_types(of))

    if shapes(record_type) - shapes(value_type):
        raise TypeError(
            f"record_specs describes {types.brief(record_type)}, but the values are "
            f"{types.brief(value_type)}. Give the specs of what is aggregated, such as the "
            "model's trainable weights."
        )
