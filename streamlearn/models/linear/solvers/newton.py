"""Newton's method for a narrow design, and the standard errors that its Hessian gives."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamlearn.errors import DataError
from streamlearn.messages import listed, option
from streamlearn.models.linear.solvers.design import Floats, Sums
from streamlearn.models.linear.solvers.lbfgs import Summing

MOST_STEPS = 100
COLLINEAR = 1e-11  # the share of a term's mean square that the earlier ones do not explain
FLAT = 1e-10  # a fall in mean loss that is too small to matter


class Optimum(NamedTuple):
    weights: Floats  # of the terms
    inverse_hessian: Floats  # of the summed loss
    sums: Sums


def solve(
    summing: Summing, n_columns: int, columns: NDArray[np.intp], names: Sequence[str], loss: str
) -> Optimum:
    """The optimum over some columns of the design. The others keep a weight of zero."""
    weights = np.zeros(n_columns)
    sums = summing(weights, 2)
    hessian = _hessian(sums, columns)
    _refuse_collinear(hessian, names)
    sizes, last_size = np.sqrt(hessian.diagonal() / sums.weight), np.inf
    was_flat = loss == "squared"  # then the first step is exact
    for _ in range(MOST_STEPS):
        inverse = _inverse(hessian := _hessian(sums, columns))
        step = np.zeros(n_columns)
        step[columns] = -inverse @ sums.gradient[columns]
        moves = np.abs(step[columns]) * sizes
        is_flat = float(-step @ sums.gradient) < FLAT * sums.weight
        if is_flat and was_flat:
            # Near an optimum steps shrink quadratically. Without one, they keep their length.
            if moves.max() > max(last_size / 2, 1e-6):
                break
            if moves.max() < 1e-6:
                return Optimum((weights + step)[columns], inverse, sums)
        was_flat, last_size = is_flat or loss == "squared", moves.max()
        for _ in range(60):
            if (trial := summing(weights + step, 2)).loss <= sums.loss * (1 + 1e-12):
                weights, sums = weights + step, trial
                break
            step /= 2
    growing = [names[k] for k in np.argsort(-moves) if k and moves[k] > moves[1:].max() / 100]
    raise DataError(
        f"the data are separable: {listed(growing or names, 8)} can predict some labels perfectly, "
        f"so the best coefficients are infinite\nLeave such a column out with {option('ignore')}, "
        f"merge its rare values, or {_use_a_penalty()}"
    )


def _hessian(sums: Sums, columns: NDArray[np.intp]) -> Floats:
    return (sums.curvature + np.tril(sums.curvature, -1).T)[np.ix_(columns, columns)]


def _with_unit_diagonal(hessian: Floats) -> tuple[Floats, Floats]:
    sizes = np.sqrt(np.maximum(hessian.diagonal(), 1e-150))
    return hessian / (scales := np.outer(sizes, sizes)), scales


def _inverse(hessian: Floats) -> Floats:
    scaled, scales = _with_unit_diagonal(hessian)
    # Weights that run off to infinity could make it singular before they are noticed.
    inverse: Floats = np.linalg.inv(scaled + 1e-15 * np.eye(len(scaled))) / scales
    return inverse


def _refuse_collinear(hessian: Floats, names: Sequence[str]) -> None:
    """Cholesky's factorisation, stopped at the first term that the earlier ones explain."""
    scaled = _with_unit_diagonal(hessian)[0]
    factor = np.zeros_like(scaled)
    for k, name in enumerate(names):
        rest = scaled[k:, k] - factor[k:, :k] @ factor[k, :k]
        if rest[0] < COLLINEAR:
            shares = np.abs(np.linalg.solve(factor[:k, :k].T, factor[k, :k]))
            raise collinear(name, [names[j] for j in range(1, k) if shares[j] > 1e-4])
        factor[k:, k] = rest / np.sqrt(rest[0])


def collinear(name: str, others: Sequence[str]) -> DataError:
    cause = f"is a linear combination of {listed(others, 8)}" if others else "never varies"
    return DataError(
        f"the columns are collinear: {listed([name])} {cause}, so the coefficients are not unique"
        f"\nLeave a column out with {option('ignore')}, or {_use_a_penalty()}"
    )


def inference(coefficients: Floats, variances: Floats, degrees: int | None) -> dict[str, Any]:
    """Wald's tests and 95% intervals: Student's with `degrees` of freedom, or else normal."""
    from scipy.special import stdtr, stdtrit

    errors, freedom = np.sqrt(variances), np.inf if degrees is None else degrees
    with np.errstate(divide="ignore", invalid="ignore"):  # a perfect fit has no error
        ratios = coefficients / errors
    margins = errors * stdtrit(freedom, 0.975)
    return {
        "std_error": errors,
        "z" if degrees is None else "t": ratios,
        "p": 2 * stdtr(freedom, -np.abs(ratios)),
        "lower": coefficients - margins,
        "upper": coefficients + margins,
    }


def _use_a_penalty() -> str:
    return f"fit with a penalty: {option('optimizer', 'lbfgs')} and {option('l2', 0.001)}"
