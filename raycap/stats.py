"""Estimates with 95% intervals. The unit of sampling is always the image."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

import numpy as np
from scipy import sparse, special

RESAMPLES = 2000
# More images than this are resampled in as many random bundles: the same spread, in bounded time.
BUNDLES = 1000
# Fewer images give no bootstrap interval, which would be far too narrow, and no verdict.
MIN_IMAGES = 10
Z = 1.959963984540054


def number(value: Any) -> float | None:
    """For JSON, which has no NaN."""
    return float(value) if value is not None and math.isfinite(value) else None


@dataclass(frozen=True)
class Estimate:
    n: int
    value: float | None = None
    low: float | None = None
    high: float | None = None
    p: float | None = None
    """Two-sided, against zero."""
    freedom: float = math.inf
    """Of the t distribution that its interval comes from."""

    def as_dict(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if name != "freedom"}

    def within(self, bound: float) -> Self:
        """For showing: its interval cut to what is possible."""
        low, high = (end and min(bound, max(-bound, end)) for end in (self.low, self.high))
        return replace(self, low=low, high=high)

    @property
    def error(self) -> float | None:
        """The standard error that its 95% interval stands for."""
        if self.low is None or self.high is None or self.freedom < 1:
            return None
        return (self.high - self.low) / 2 / _critical(self.freedom, 0.05)

    def interval(self, level: float) -> tuple[float | None, float | None]:
        """The one that misses with this probability."""
        if self.low is None or self.high is None or self.error is None:
            return None, None
        middle, reach = (self.low + self.high) / 2, _critical(self.freedom, level) * self.error
        return middle - reach, middle + reach


def _critical(freedom: float, level: float) -> float:
    return -float(special.stdtrit(min(freedom, 1e9), level / 2))


def from_standard_error(n: int, value: float, error: float, freedom: float) -> Estimate:
    if freedom < 1 or not math.isfinite(error):
        return Estimate(n, number(value))
    reach = float(special.stdtrit(freedom, 0.975)) * error
    p = 2 * special.stdtr(freedom, -abs(value) / error) if error > 1e-12 else abs(value) < 1e-12
    return Estimate(n, float(value), float(value - reach), float(value + reach), float(p), freedom)


def mean_with_t_interval(values: np.ndarray) -> Estimate:
    if (n := len(values)) < 2:
        return Estimate(n, float(values[0]) if n else None)
    return from_standard_error(n, values.mean(), values.std(ddof=1) / math.sqrt(n), n - 1)


def paired_shares(differences: np.ndarray) -> Estimate:
    """From each image's -1, 0 or 1: Bonett and Price's interval, and the exact sign test."""
    if not (n := len(differences)):
        return Estimate(0)
    gains, losses = int((differences > 0).sum()), int((differences < 0).sum())
    up, down = (gains + 1) / (n + 2), (losses + 1) / (n + 2)
    reach = Z * math.sqrt((up + down - (up - down) ** 2) / (n + 2))
    p = min(1.0, 2 * float(special.bdtr(min(gains, losses), gains + losses, 0.5)))
    return Estimate(n, (gains - losses) / n, up - down - reach, up - down + reach, p)


def least_squares(y: np.ndarray, x: np.ndarray, freedom: float, leverage: Any = 0.0) -> Estimate:
    """The first column's coefficient, with an error that allows for unequal variances (HC3).

    `leverage` is that of whatever has been taken out of `y` and `x` already.
    """
    if np.linalg.matrix_rank(x) == (np.linalg.matrix_rank(x[:, 1:]) if x.shape[1] > 1 else 0):
        return Estimate(len(y))  # the other columns could stand in for it
    weights = np.linalg.pinv(x)
    coefficients = weights @ y
    leverage = leverage + (x * weights.T).sum(1)
    residuals = (y - x @ coefficients) / np.maximum(1e-6, 1 - leverage)
    error = float(np.sqrt(((weights[0] * residuals) ** 2).sum()))
    return from_standard_error(len(y), coefficients[0], error, freedom)


def wilson(count: Any, total: Any) -> tuple[Any, Any]:
    """The interval of a share. Unlike a bootstrap's, it is wide for 3 of 3."""
    reach = Z * np.sqrt(count * (total - count) / total + Z**2 / 4)
    low, high = ((count + Z**2 / 2 + side * reach) / (total + Z**2) for side in (-1, 1))
    return np.clip(low, 0, count / total), np.clip(high, count / total, 1)


def share(count: int, total: int) -> dict[str, Any]:
    rate, low, high = (count / total, *wilson(count, total)) if total else (None,) * 3
    bounds = {"low": number(low), "high": number(high)}
    return {"count": int(count), "n": int(total), "rate": number(rate), **bounds}


def _resampler(images: int, random: np.random.Generator) -> Callable[[Any], np.ndarray]:
    units, bundles = min(images, BUNDLES), None
    if images > units:
        bundle_of = (random.permutation(images) % units).astype(np.int32)
        places = bundle_of, np.arange(images + 1, dtype=np.int32)
        bundles = sparse.csc_array((np.ones(images), *places), (units, images))
    drawn = random.integers(units, size=(RESAMPLES, units)) + units * np.arange(RESAMPLES)[:, None]
    times = np.bincount(drawn.ravel(), minlength=drawn.size).reshape(drawn.shape).astype(float)
    return lambda values: times @ (values if bundles is None else bundles @ values)


def resampled_sums(values: Any, random: np.random.Generator) -> np.ndarray:
    """[images, columns], dense or sparse -> each column's sum in each resample of the images."""
    return _resampler(values.shape[0], random)(values)


def percentile_interval(resampled: np.ndarray, n: int) -> tuple[float | None, float | None]:
    """Percentiles widened as a t interval is, since plain ones are too narrow for few images."""
    resampled = resampled[np.isfinite(resampled)]
    if n < MIN_IMAGES or not len(resampled):
        return None, None
    tail = special.ndtr(math.sqrt(n / (n - 1)) * special.stdtrit(n - 1, 0.025))
    low, high = np.quantile(resampled, [tail, 1 - tail])
    return float(low), float(high)


def pooled_share_interval(resampled: np.ndarray, n: int) -> tuple[float | None, float | None]:
    """For a share of things that come several to an image. At 0 or 1 every resample agrees, which
    is no certainty, so there it is Wilson's interval over the images."""
    low, high = percentile_interval(resampled, n)
    if low is not None and low == high and low in (0, 1):
        low, high = map(float, wilson(low * n, n))
    return low, high


def bootstrap_means(columns: Iterable[np.ndarray], random: np.random.Generator) -> list[Estimate]:
    """The mean of each, passing over NaN. Each has a number for every image."""
    sums_of, estimates = None, []
    for column in columns:
        sums_of = sums_of or _resampler(len(column), random)
        found = column[present := np.isfinite(column)]
        sums, counts = sums_of(np.where(present, column, 0)), sums_of(present)
        with np.errstate(invalid="ignore"):
            interval = percentile_interval(sums / counts, len(found))
        estimates.append(
            Estimate(len(found), float(found.mean()) if len(found) else None, *interval)
        )
    return estimates


def holm(p_values: list[float]) -> list[float]:
    order = np.argsort(p_values)
    stepped = np.maximum.accumulate(np.take(p_values, order) * np.arange(len(order), 0, -1))
    return np.minimum(1, stepped)[np.argsort(order)].tolist()


def round_up(count: float) -> int:
    """To two digits."""
    step = 10 ** max(0, len(str(int(count))) - 2)
    return (int(count) // step + 1) * step


def sequential_levels(counts: Sequence[int], alpha: float) -> list[float]:
    """For looks at so many images, the level of each test that keeps all of them to `alpha`.

    Lan and DeMets' bounds. By n images, `alpha` * (1 - (8 / n) ** 0.6) is spent, which favours
    early looks and needs no last one.
    """
    from scipy.optimize import brentq

    def crossing(bound: float, target: float) -> float:
        both = special.ndtr((-bound - centres) / spread) + special.ndtr((centres - bound) / spread)
        return float(mass @ both) - target

    # The chance of each z that has crossed no bound so far.
    mass, points, before, spent, levels = np.ones(1), np.zeros(1), 0, 0.0, []
    for n in counts:
        centres, spread = points * math.sqrt(before / n), math.sqrt(1 - before / n)
        total = alpha * (1 - (8 / n) ** 0.6)
        bound = brentq(crossing, 0, 40, args=(total - spent,))
        edges = np.linspace(-bound, bound, 202)
        mass = mass @ np.diff(special.ndtr((edges - centres[:, None]) / spread))
        points, before, spent = (edges[1:] + edges[:-1]) / 2, n, total
        levels.append(2 * float(special.ndtr(-bound)))
    return levels


def differ(estimates: Sequence[Estimate]) -> float | None:
    """The p of Welch's test that estimates from separate images have one value."""
    usable = [e for e in estimates if e.value is not None and e.error is not None]
    if (count := len(usable)) < 2:
        return None
    values, errors, freedoms = np.array([(e.value, e.error, e.freedom) for e in usable], float).T
    weights = 1 / np.maximum(errors, 1e-9) ** 2
    spread = weights @ (values - np.average(values, weights=weights)) ** 2 / (count - 1)
    doubt = max(1e-9, ((1 - weights / weights.sum()) ** 2 / freedoms).sum() / (count**2 - 1))
    return float(special.fdtrc(count - 1, 1 / (3 * doubt), spread / (1 + 2 * (count - 2) * doubt)))
