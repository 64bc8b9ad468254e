"""One check for each kind of claim that was made."""

import numpy as np

from dp_solver.claims.check import Check
from dp_solver.claims.claim import NUMERIC, Kind, Stated
from dp_solver.claims.exact_checks import check_count, check_numbers
from dp_solver.claims.learned import check_learned
from dp_solver.claims.policy_check import check_policy
from dp_solver.claims.reference import Reference
from dp_solver.claims.returns import check_returns, ties_are_open
from dp_solver.model.budget import OutOfTime


def _check(reference: Reference, stated: Stated, kind: Kind) -> Check:
    if kind == "returns" and stated.returns:
        return check_returns(reference, stated.returns, names_policy=stated.policy is not None)
    if kind == "policy" and stated.policy:
        return check_policy(reference, stated, stated.policy)
    if kind in ("sweeps", "iterations"):
        return check_count(reference, stated, kind)
    if stated.source is None:
        return check_numbers(reference, stated, kind)
    return check_learned(reference, stated, kind)


def _undecided(kind: Kind, message: str) -> Check:
    return Check(claim=kind, verdict="inconclusive", message=message, tolerance=0.0, checked=0, required=1, worst=[])


def _decide(reference: Reference, stated: Stated, kind: Kind) -> Check:
    solution = reference.answer.solution
    if solution.guarantee == "none":
        return _undecided(kind, "With γ above 1 and no horizon there is no true value.")
    if solution.stopped_by == "time_limit" and reference.question.recipe is not None:
        return _undecided(kind, "The time ran out before the target's run ended.")
    try:
        check = _check(reference, stated, kind)
        could_sharpen = stated.source is None and kind in (*NUMERIC, "policy")
        if check.verdict == "inconclusive" and could_sharpen and reference.tightened is not reference:
            return _check(reference.tightened, stated, kind)
    except OutOfTime:
        return _undecided(kind, "The time ran out. Raise time_limit.")
    return check


def judge(reference: Reference, stated: Stated) -> list[Check]:
    checks: dict[Kind, Check] = {}
    for kind in stated.kinds:
        against = reference
        if kind == "returns" and stated.policy and stated.source is None and checks["policy"].verdict == "pass":
            # Optimal policies can log different returns, and the claim says which one it means.
            against = reference.following(stated.policy) if ties_are_open(reference) else reference
        with np.errstate(all="ignore"):
            checks[kind] = _decide(against, stated, kind)
    return list(checks.values())
