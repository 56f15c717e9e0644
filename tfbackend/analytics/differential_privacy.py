"""The noise that one release of a sum needs."""

from tfbackend import namespaces
from tfbackend.aggregators import checks


def analytic_gauss_stddev(
    epsilon: float, delta: float, norm_bound: float, tol: float = 1.0e-12
) -> float:
    """Returns the least deviation of Gaussian noise that gives (`epsilon`, `delta`) privacy.

    See Balle and Wang (2018), "Improving the Gaussian Mechanism for Differential Privacy".

    Args:
      epsilon: Above 0.
      delta: Between 0 and 1.
      norm_bound: The most that one client can move the sum, in the Euclidean norm.
      tol: How far above the least deviation the result may be, over `norm_bound`.
    """
    import dp_accounting  # It imports SciPy, which is slow.

    epsilon, tol = checks.positive(epsilon, "epsilon"), checks.positive(tol, "tol")
    norm_bound = checks.positive(norm_bound, "norm_bound")
    if not 0 < checks.number(delta, "delta") < 1:
        raise ValueError(f"delta must lie between 0 and 1, such as 1e-5; got {delta}.")
    # The search may end on either side of the answer, and only more noise is safe.
    return norm_bound * float(dp_accounting.get_sigma_gaussian(epsilon, delta, tol / 2) + tol / 2)


namespaces.publish(__name__)
