"""A policy is judged by what it earns, so every tie passes and idling does not."""

from dataclasses import dataclass

import numpy as np

from dp_solver.answers.answer import Answer, default_tolerance
from dp_solver.answers.policy import Policy, obeying
from dp_solver.answers.policy_table import describe_illegal
from dp_solver.answers.question import Question
from dp_solver.answers.tuned import Effort, solve_with
from dp_solver.claims.check import Check, Entry, Verdict, as_value
from dp_solver.claims.claim import Stated
from dp_solver.claims.exact_checks import largest, missing_notes, names_of
from dp_solver.claims.numbers import distance
from dp_solver.claims.reference import Reference
from dp_solver.model.arrays import Bools, Floats, sums_by
from dp_solver.model.text import counted, shorten


@dataclass(frozen=True)
class Earnings:
    """In the model's own terms. Where the policy says nothing, the best choice is taken."""

    values: Floats
    error: float


def one_step_gap(found: Answer, policy: Policy) -> Floats:
    """What each state's action falls short of the best by, if all later ones are as in `found`."""
    process = found.mdp.process
    chances, gap = policy.chances(process), np.zeros(process.n_choices)
    short = (chances > 0) & ~found.best
    q = found.q * found.mdp.sign
    best = np.full(process.n_states, -np.inf)
    np.fmax.at(best, process.owner, q)
    gap[short] = chances[short] * distance(q[short], best[process.owner[short]])
    return sums_by(process.owner, gap, found.mdp.n_states)


def earnings_of(reference: Reference, policy: Policy) -> Earnings:
    found, mdp = reference.answer.proven, reference.mdp
    exploration = reference.question.exploration
    if mdp.horizon is not None:
        return Earnings(found.values - mdp.sign * (1 - exploration) * one_step_gap(found, policy), found.error)
    is_solvers_own = policy.weights is None and np.array_equal(policy.choices, found.policy.choices)
    if reference.question.policy is None and is_solvers_own:
        return Earnings(found.values, found.solution.proof.loss)

    def evaluate() -> Earnings:
        process = obeying(mdp.process, policy, exploration)
        tolerance = default_tolerance(mdp.largest_reward)
        tolerance = tolerance.times(min(0.25, max(found.error / tolerance.at(found.values), 1e-3)))
        proof = solve_with(mdp, process, Question(), Effort(), tolerance).proof
        return Earnings(mdp.own_values(proof.values), proof.error)

    weights = None if policy.weights is None else policy.weights.tobytes()
    return reference.remember(("earns", policy.choices.tobytes(), weights), evaluate)


def losses(found: Answer, earned: Earnings) -> Floats:
    with np.errstate(invalid="ignore"):
        earns_it = found.mdp.sign * (found.values - earned.values) <= 0
    return np.where(earns_it, 0.0, distance(earned.values, found.values))


def _is_greedy_question(reference: Reference) -> bool:
    """After a policy's evaluation, or a set number of sweeps, the policy asked for is greedy for those values."""
    return reference.question.policy is not None or reference.answer.solution.stopped_by == "sweeps"


@dataclass(frozen=True)
class _Loss:
    """By state, within `noise`, and how much is allowed."""

    by_state: Floats
    noise: float
    allowed: float
    # None where the policy is held to being greedy, and not to what it earns.
    earned: Earnings | None


def _loss_of(reference: Reference, policy: Policy) -> _Loss:
    mdp, found, optimum = reference.mdp, reference.answer, reference.answer.proven
    allowed = reference.standard.tolerance
    if allowed is None:
        allowed = max(1e-6 * optimum.scale, 2 * default_tolerance(mdp.largest_reward).at(optimum.values))
    if _is_greedy_question(reference):
        return _Loss(one_step_gap(found, policy), 0.0, allowed, None)
    earned = earnings_of(reference, policy)
    loss, noise = losses(optimum, earned), optimum.error + earned.error
    # What a textbook run's own greedy policy loses is not the student's fault.
    if found.truth and mdp.gamma != 1 and not one_step_gap(found, policy).any():
        allowed = max(allowed, float(loss.max()) + 2 * noise)
    return _Loss(loss, noise, allowed, earned)


def _in_scope(reference: Reference, stated: Stated, policy: Policy) -> tuple[Bools, Bools, list[tuple[int, int]]]:
    """The states that must have an action, those that are judged, and the illegal actions that count."""
    (required, counts), scope = reference.scope_of(stated), reference.standard.scope
    if stated.source is not None:
        # A learner is judged from the start. States that it never needs may hold anything.
        counts = reference.reached_by(policy)
        required = required if scope else required & counts
    only_required = stated.source is not None or scope == "reachable"
    illegal = [pair for pair in policy.illegal if required[pair[0]] or not only_required]
    return required, counts & (policy.choices[: len(counts)] >= 0), illegal


def check_policy(reference: Reference, stated: Stated, policy: Policy) -> Check:
    mdp, optimum, loss = reference.mdp, reference.answer.proven, _loss_of(reference, policy)
    required, judged, illegal = _in_scope(reference, stated, policy)
    missing = required & (policy.choices[: mdp.n_states] < 0) & (np.diff(mdp.table.first[: mdp.n_states + 1]) > 1)
    unknown, noise = np.isnan(optimum.values) & judged, loss.noise
    if stated.source is None:
        measured, allowed = float(loss.by_state.max(where=judged & ~unknown, initial=0.0)), loss.allowed
    else:
        measured, allowed = mdp.at_start(loss.by_state), reference.margin_at_start
    # A tie must pass even a tolerance of 0.
    if measured <= noise < 1e-9 * optimum.scale + 1e-300 and not one_step_gap(optimum, policy).any():
        measured = noise = 0.0

    says_something = judged.any() or reference.is_idle.all() or (required & ~missing).any()
    verdict: Verdict = "inconclusive"
    if illegal or missing.any() or measured - noise > allowed:
        verdict = "fail"
    elif measured + noise <= allowed and says_something and not unknown.any():
        verdict = "pass"
    basis = reference.answer if loss.earned is None else optimum
    gap = np.zeros(mdp.n_states) if verdict == "pass" else one_step_gap(basis, policy)
    culprits = judged & (gap > 0)
    worst = largest(gap, culprits) if culprits.any() else largest(loss.by_state, judged & (loss.by_state > allowed))

    notes = [str(describe_illegal(mdp, "policy", *pair)) for pair in illegal[:1]] + missing_notes(missing)
    if measured - noise > allowed and culprits.any():
        notes.append(f"It takes a worse action in {counted(int(culprits.sum()), 'state')}.")
    elif measured - noise > allowed:
        notes.append("Its actions tie on Q, but it does not earn those values.")
    elif verdict == "pass":
        notes.append("It earns the optimum, within the tolerance." if loss.earned else "It is greedy for the target.")
    check = Check(
        claim="policy",
        verdict=verdict,
        message=" ".join(notes) or "What it earns could not be judged.",
        tolerance=allowed,
        checked=int((required & ~missing).sum()) if required.any() else int(judged.sum()),
        required=int(required.sum()) or int(judged.sum()),
        worst=[_entry(reference, policy, state, loss.by_state[state]) for state in worst],
        wrong=int(culprits.sum()),
        loss=as_value(mdp.at_start(loss.by_state)),
        max_loss=as_value(loss.by_state.max(where=judged, initial=0.0)),
    )
    if loss.earned is not None:
        check.earns = as_value(mdp.at_start(loss.earned.values))
    if missing.any():
        check.missing = names_of(mdp, "policy", missing)
    return check


def _entry(reference: Reference, policy: Policy, state: int, loss: float) -> Entry:
    mdp, found = reference.mdp, reference.answer
    best, (begin, end) = found.proven.policy.choices[state], mdp.table.first[state : state + 2]
    if _is_greedy_question(reference):
        best = begin + np.argmax(found.best[begin:end])
    claimed, true = (shorten(mdp.actions[mdp.action_of_choice[choice]]) for choice in (policy.choices[state], best))
    return Entry(state=shorten(mdp.states[state]), claimed=claimed, true=true, error=as_value(loss))
