"""A warning for a standard that is too lax to mean anything."""

import numpy as np

from dp_solver.claims.claim import NUMERIC, Kind, Stated
from dp_solver.claims.exact_checks import claimed_numbers, true_numbers
from dp_solver.claims.reference import Reference
from dp_solver.model.rules import Flag


def _passes_as_zeros(reference: Reference, stated: Stated, kind: Kind) -> bool:
    """By default a rounded number is held to the scale of all the values, and one of them may dwarf the rest."""
    true, claimed = true_numbers(reference, kind), claimed_numbers(stated, kind).values
    matters = np.abs(true) > reference.answer.noise
    if not (zeros := matters & (claimed == 0)).any():
        return False
    return bool(2 * reference.ruler.accepts(claimed[zeros], true[zeros]).sum() > matters.sum())


def lax_flags(reference: Reference, stated: Stated) -> list[Flag]:
    """A standard that a table of zeros would meet."""
    found, fixed, kinds = reference.answer, reference.ruler.fixed or 0.0, stated.kinds
    sizes = dict.fromkeys(("values", "q_values", "policy"), found.scale) | {"start_value": abs(found.start_value)}
    is_lax = (stated.source is not None or "returns" in kinds) and reference.standard.margin >= 1
    if stated.source is None:
        is_lax |= any(0 < sizes.get(kind, 0.0) <= fixed for kind in kinds)
        is_lax |= any(_passes_as_zeros(reference, stated, kind) for kind in kinds if kind in NUMERIC)
    message = "This tolerance or margin would pass an answer of zeros. Tighten it, or give decimals."
    return [Flag("tolerance_uninformative", message)] if is_lax else []
