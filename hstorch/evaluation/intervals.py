"""95% confidence intervals, for photos that are independent of each other."""

from scipy.optimize import brentq
from scipy.stats import binomtest, norm

CONFIDENCE = 0.95
INSIDE = 1e-9  # the variance is zero at 0 and at 1, which makes each a false root


def share_interval(hits: int, total: int) -> list[float]:
    """Wilson's."""
    return [round(float(end), 4) for end in binomtest(hits, total).proportion_ci(CONFIDENCE, "wilson")]


def auroc_interval(auroc: float, good: int, faulty: int) -> list[float]:
    """Newcombe's score interval: every area from which the measured one is no surprise.

    Like Wilson's, it takes the variance (Hanley and McNeil's) at each such area, so it has a width at 1.0 too.
    """
    z, others = norm.ppf((1 + CONFIDENCE) / 2), (good + faulty) / 2 - 1

    def excess(area: float) -> float:
        variance = area * (1 - area) * (1 + others * ((1 - area) / (2 - area) + area / (1 + area))) / (good * faulty)
        return (area - auroc) ** 2 - z**2 * variance

    low = brentq(excess, 0, min(auroc, 1 - INSIDE)) if auroc > 0 else 0.0
    high = brentq(excess, max(auroc, INSIDE), 1) if auroc < 1 else 1.0
    return [round(low, 4), round(high, 4)]
