"""The 95% intervals of a comparison. Cases of one cluster, such as one product's, may be right or wrong together."""

from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from pipeline.evaluation.review.accuracy import Accuracy


class Difference(NamedTuple):
    """The second model's accuracy less the first's, with its interval."""

    change: float
    low: float
    high: float

    @property
    def sign(self) -> int:
        """1 if the second model is shown to be better, -1 if it is shown to be worse, and otherwise 0."""
        return int(self.low > 0) - int(self.high < 0)

    def __str__(self) -> str:
        return f"{100 * self.change:+.1f} ({100 * self.low:+.1f} to {100 * self.high:+.1f})"


def mean_over_labels(right: np.ndarray, labels: np.ndarray, clusters: np.ndarray) -> Accuracy:
    """Return the mean of each label's accuracy. All arrays are (cases,).

    The interval is that of Price and Bonett, "An improved confidence interval for a linear function of binomial
    proportions" (2004).
    """
    return Accuracy(*_adjusted_wald(right.astype(float), labels, clusters, (0, 1), 2), len(right))


def paired_difference(
    first: np.ndarray, second: np.ndarray, clusters: np.ndarray, labels: np.ndarray | None = None
) -> Difference:
    """Return how much more often `second` is right than `first`. With `labels`, each label counts alike.

    The interval is that of Bonett and Price, "Adjusted Wald confidence interval for a difference of binomial
    proportions based on paired data" (2012). All arrays are (cases,).
    """
    changes = second.astype(float) - first
    return Difference(
        *_adjusted_wald(changes, np.zeros(len(first)) if labels is None else labels, clusters, (-1, 1), 1)
    )


def _adjusted_wald(
    values: np.ndarray, strata: np.ndarray, clusters: np.ndarray, extremes: tuple[int, int], added: int
) -> tuple[float, float, float]:
    """Return the mean of the strata's means, and the ends of its interval, with the variance summed by cluster.

    `added` made-up clusters at each of the two `extremes` are shared among the strata. Without them, a handful of cases
    that happen to agree would give an interval of no width.
    """
    stratum_of, cluster_of = (np.unique(names, return_inverse=True)[1] for names in (strata, clusters))
    sizes, sums = np.bincount(stratum_of), np.bincount(stratum_of, values)
    mean, cluster_count = float(np.mean(sums / sizes)), int(cluster_of.max()) + 1
    if cluster_count < 2:
        return mean, *extremes
    cluster_size = len(values) / cluster_count
    made_up = added * cluster_size / len(sizes)  # the cases that each stratum gains at each extreme
    means = (sums + made_up * sum(extremes)) / (sizes + 2 * made_up)
    weights = 1 / (sizes + 2 * made_up) / len(sizes)
    own_clusters = np.bincount(np.unique(stratum_of * cluster_count + cluster_of) // cluster_count)
    freedoms = np.maximum(own_clusters - 1, 1)
    # A stratum of one cluster shows no spread of its own, so its cases are measured from the mean of all.
    centres = np.where(own_clusters > 1, means, means.mean())
    scales = weights * np.sqrt(own_clusters / freedoms)
    errors = np.bincount(cluster_of, (values - centres[stratum_of]) * scales[stratum_of])
    made_up_errors = (np.array(extremes)[:, None] - means) * weights
    variance = np.square(errors).sum() + made_up * cluster_size * np.square(made_up_errors).sum()
    freedom = np.sum(1 / own_clusters) ** 2 / np.sum(1 / own_clusters**2 / freedoms)  # Satterthwaite's
    reach = stdtrit(min(freedom, cluster_count - 1), 0.975) * np.sqrt(variance)
    low, high = np.clip([min(mean, means.mean() - reach), max(mean, means.mean() + reach)], *extremes)
    return mean, float(low), float(high)
