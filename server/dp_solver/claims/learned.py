"""Tables that were learned from samples. They are judged where the learner goes, against a margin."""

import numpy as np

from dp_solver.answers.question import Question
from dp_solver.answers.solving import answer
from dp_solver.answers.tuned import Effort
from dp_solver.claims.check import Check, Verdict, as_value
from dp_solver.claims.claim import Kind, Stated
from dp_solver.claims.exact_checks import (
    claimed_numbers,
    in_scope,
    largest,
    missing_notes,
    names_of,
    true_numbers,
    worst_entries,
)
from dp_solver.claims.numbers import distance
from dp_solver.claims.policy_check import earnings_of, losses, one_step_gap
from dp_solver.claims.reference import Reference
from dp_solver.claims.weighing import NOISE_IN_MARGINS, Weighing, greedy_policy, own_policy
from dp_solver.model.arrays import sums_by

_FEWEST_VISITS = 30


def _too_little_data(reference: Reference, stated: Stated, kind: Kind, weighing: Weighing) -> bool:
    mdp = reference.mdp
    if kind == "start_value":
        return False
    if stated.state_visits is not None and stated.state_visits.sum() < _FEWEST_VISITS:
        return True
    seen = sums_by(mdp.process.owner, weighing.places, mdp.n_states) > 0 if kind == "q_values" else weighing.places
    covers_start = mdp.at_start((seen | reference.is_idle).astype(np.float64)) >= 0.5
    return not (seen.any() and (covers_start or reference.standard.scope == "given"))


def _excuse(reference: Reference, stated: Stated, kind: Kind, weighing: Weighing) -> str | None:
    """Why a table that misses the margin may still be a correct learner's."""
    mdp, margin, true = reference.mdp, reference.standard.margin, true_numbers(reference, kind)
    if kind != "start_value" and weighing.is_noise_around(true, margin):
        return "It scatters around the target as noise does. Train longer, with a smaller step size."
    if kind != "q_values" or reference.question.policy is not None:
        return None
    question = Question(policy=own_policy(mdp, stated), exploration=reference.question.exploration)
    own, found = answer(mdp, question, Effort(rough=True)), reference.answer
    # A bug that leaves the learner with a poor policy can leave it with that policy's values too.
    if not abs(own.start_value - found.start_value) <= reference.margin_at_start:
        return None
    own_path = Weighing.along_own_path(reference, stated)
    rivals = [true, own.q] if stated.source == "sarsa" else [true]
    if any(own_path.size(values) > 0 and own_path.is_noise_around(values, margin) for values in rivals):
        return "It is right along its own policy's path, but has not yet found the target's. Explore or train more."
    return None


def _judge(reference: Reference, stated: Stated, kind: Kind, weighing: Weighing, allowed: float) -> tuple[Verdict, str]:
    true, noise = true_numbers(reference, kind), reference.answer.noise
    if _too_little_data(reference, stated, kind, weighing) or np.isnan(true[weighing.places]).any():
        return "inconclusive", "There is too little data, or no true value, to judge it by."
    weights = "where the target policy goes" if stated.state_visits is None else "visits"
    subject = "Its error" if kind == "start_value" else f"Its error, weighted by {weights},"
    error, margin = weighing.error(true), f"the margin of {reference.standard.margin:.0%}"
    if error + noise <= allowed:
        return "pass", f"{subject} is within {margin}."
    message = f"{subject} is beyond {margin}."
    if stated.source in ("monte_carlo", "critic") and reference.question.policy is None:
        if weighing.excess(true, reference.mdp.sign) - noise <= allowed:
            return "inconclusive", 'It falls short of the optimum, as its own policy may ("target.policy" names that).'
        message = "It promises more than any policy can earn."
    elif error - noise <= allowed:
        return "inconclusive", message
    excuse = _excuse(reference, stated, kind, weighing)
    return ("inconclusive", f"{message} {excuse}") if excuse else ("fail", message)


def _add_greedy_earnings(reference: Reference, stated: Stated, check: Check) -> None:
    """A table can be right where it is weighed, and still rank a bad action first."""
    mdp, found, numbers = reference.mdp, reference.answer.proven, claimed_numbers(stated, "q_values")
    policy = greedy_policy(mdp, numbers.values, numbers.given)
    earned = earnings_of(reference, policy)
    check.earns = as_value(mdp.at_start(earned.values))
    if reference.question.policy is not None:
        return
    check.loss = as_value(loss := mdp.at_start(losses(found, earned)))
    if check.verdict != "pass" or not loss > reference.margin_at_start:
        return
    check.message += " Yet its greedy policy loses more than that."
    # At γ = 1 even the true table's greedy policy can idle, by breaking ties badly.
    errs = one_step_gap(found, policy)[reference.reached_by(policy)].any()
    if errs and loss > NOISE_IN_MARGINS * reference.margin_at_start:
        check.verdict = "inconclusive"
        check.message += " It ranks poor actions first, as an untrained table does. Explore or train more."


def check_learned(reference: Reference, stated: Stated, kind: Kind) -> Check:
    mdp, standard = reference.mdp, reference.standard
    numbers, true = claimed_numbers(stated, kind), true_numbers(reference, kind)
    weighing = Weighing.of(reference, stated, kind)
    allowed = standard.margin * (weighing.size(true) or reference.answer.scale)
    verdict, message = _judge(reference, stated, kind, weighing, allowed)
    must_be_whole = standard.scope in ("all", "reachable")
    required = in_scope(reference, stated, kind)[0] if must_be_whole else weighing.places
    missing = required & ~numbers.given
    if must_be_whole and missing.any():
        verdict, message = "fail", " ".join([*missing_notes(missing), message])

    gap, score = distance(numbers.values, true), np.zeros(len(true))
    score[weighing.places] = weighing.weights * gap[weighing.places]
    check = Check(
        claim=kind,
        verdict=verdict,
        message=message,
        tolerance=allowed,
        checked=int((required & numbers.given).sum()),
        required=int(required.sum()),
        worst=worst_entries(mdp, kind, largest(score, weighing.places & numbers.given), numbers.values, true, gap),
        weighted_error=as_value(weighing.error(true)),
        max_error=as_value(gap.max(where=numbers.given, initial=0.0)),
    )
    if missing.any():
        check.missing = names_of(mdp, kind, missing)
    if kind == "q_values":
        _add_greedy_earnings(reference, stated, check)
    return check
