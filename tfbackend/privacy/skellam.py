"""The Gaussian mechanism that reveals at least as much as Skellam noise on a sum of integers.

Agarwal et al. (2021), "The Skellam Mechanism for Differentially Private Federated Learning", bound
its Renyi divergences of whole orders. The bound here is on its whole trade-off curve (Dong et al.
2022, "Gaussian Differential Privacy"), so it suits every accountant, and sampling.

Let F be the distribution function for the variance t, h(k) = Phi^-1(F(k)), and L the largest of
h(k + 1) - h(k).

1. The noise is log-concave, so the best tests of a shift by n are thresholds, and none of them does
   better than between two unit normals that are n * L apart. Entries are independent, so a shift
   by a vector of integers is hidden as by Gaussian noise of the deviation 1 / L.
2. dF/dt is half the second difference of F. Where the step of h is largest, its neighbours are no
   larger, so L falls at least as fast as the integral of 2 * sinh(L * s / 2) * exp(-s**2 / 2)
   over s from 0 to L.
3. By that, L falls from infinity to 2 before t = 1/2. As sinh(x) >= x, w = 1 / L**2 then has
   dw/dt >= 2 * w / (2 * w + 1), and so w >= t - 1 - log(1 + t).
"""

import math


def gaussian_deviation(variance: float) -> float:
    """The deviation of Gaussian noise that hides no more than Skellam noise of this variance."""
    return math.sqrt(max(variance - 1 - math.log1p(variance), 0.0))
