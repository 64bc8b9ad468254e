"""When a claimed number counts as the true one."""

import math
from dataclasses import dataclass

import numpy as np

from dp_solver.claims.claim import Standard
from dp_solver.model.arrays import Bools, Floats

_RELATIVE, _OF_SCALE = 1e-4, 1e-6
# Beyond this many more decimals, half a unit is less than the share of scale that is allowed anyway.
_FINER_ROUNDINGS = 4


def is_multiple(numbers: Floats, decimals: int) -> Bools:
    """Whether each shows no more than these decimals, as a double or as a float32."""
    units = numbers * 10.0**decimals
    nearest = np.rint(units)
    close: Bools = (np.abs(units - nearest) < 1e-9) | ((nearest / 10.0**decimals).astype(np.float32) == numbers)
    return close


def distance(claimed: Floats, true: Floats) -> Floats:
    """0 where both are the same infinity or both undefined, and infinite where only one is."""
    with np.errstate(invalid="ignore", over="ignore"):
        gap = np.abs(claimed - true)
    if (odd := np.isnan(gap)).any():
        gap[odd] = np.where((claimed == true) | (np.isnan(claimed) & np.isnan(true)), 0.0, np.inf)[odd]
    return gap


@dataclass(frozen=True)
class Ruler:
    standard: Standard
    # The largest finite |true value|.
    scale: float

    @property
    def fixed(self) -> float | None:
        """The tolerance that was asked for, if one was. Where two were, the wider."""
        standard = self.standard
        asked = [standard.tolerance, None if standard.decimals is None else 0.5 * 10.0**-standard.decimals]
        return max((tolerance for tolerance in asked if tolerance is not None), default=None)

    def allowed(self, claimed: Floats, true: Floats) -> Floats:
        """For each entry. The last factor and term let a number on the boundary pass although doubles round."""
        size = np.where(np.isfinite(true), np.abs(true), 0.0)
        if (fixed := self.fixed) is not None:
            return fixed * (1 + 1e-9) + 1e-15 * size
        allowed = _RELATIVE * size + _OF_SCALE * self.scale
        if self.scale > 1e-290:
            coarsest = 2 - math.floor(math.log10(self.scale * (1 + 1e-9)))
            with np.errstate(invalid="ignore", over="ignore"):
                for decimals in reversed(range(coarsest, coarsest + _FINER_ROUNDINGS)):
                    if not (rounded := is_multiple(claimed, decimals)).any():
                        break
                    allowed = np.maximum(allowed, rounded * (0.5 * 10.0**-decimals))
        return allowed * (1 + 1e-9) + (0.0 if self.scale else 1e-12)

    def accepts(self, claimed: Floats, true: Floats) -> Bools:
        return distance(claimed, true) <= self.allowed(claimed, true)
