"""Sampled returns, held against what the target policy would log."""

import math
from dataclasses import dataclass, replace

from dp_solver.answers.question import Question
from dp_solver.answers.solving import answer
from dp_solver.answers.tuned import Effort
from dp_solver.claims.check import Check, Entry, Verdict, as_value
from dp_solver.claims.claim import Sample
from dp_solver.claims.reference import Reference
from dp_solver.claims.scoring import Score, as_scored, range_over_ties, score, scoring_words
from dp_solver.model.refusal import refuse

_FEWEST_EPISODES = 5
_MOST_EPISODES = 10**12


def is_binary(target: Score) -> bool:
    """Whether the returns' spread is that of successes and failures."""
    return -1e-9 <= target.mean <= 1 + 1e-9 and abs(target.std * target.std - target.mean * (1 - target.mean)) < 1e-5


def interval_of(sample: Sample, target: Score, size: float, confidence: float) -> tuple[float, float]:
    """For the mean. Exact (Clopper and Pearson) for successes.

    Otherwise it is Student's, with the larger of the sample's spread and the target policy's true one: a sample that
    missed a rare outcome understates the first, and one that met it has a large first. It is never narrower than
    allows for an outcome, half the target's size away, that is too rare to have been seen.
    """
    from scipy import special

    n, tail = sample.episodes, (1 - confidence) / 2
    if sample.successes is not None and is_binary(target):
        wins = sample.successes
        low = special.betaincinv(wins, n - wins + 1, tail) if wins else 0.0
        return float(low), float(special.betaincinv(wins + 1, n - wins, 1 - tail) if wins < n else 1.0)
    spread = max(sample.std, target.std if math.isfinite(target.std) else 0.0)
    student = special.stdtrit(max(n - 1, 1), 1 - tail) * spread / math.sqrt(n)
    half = float(max(student, -math.expm1(math.log(2 * tail) / n) * size / 2))
    return sample.mean - half, sample.mean + half


@dataclass(frozen=True)
class Yardstick:
    target: Score
    # What the margin is a fraction of, and the most that any policy earns when scored this way.
    size: float
    best: float

    @classmethod
    def of(cls, reference: Reference, sample: Sample) -> "Yardstick":
        def measure() -> Yardstick:
            found = reference.answer
            if found.policy.missing(found.mdp.process).any():
                raise refuse(
                    "invalid_argument", "claim.returns", "With γ above 1 there is no target policy.", "Give a horizon."
                )
            target = score(found, found.question.exploration, sample.discounted, sample.max_steps)
            if not math.isfinite(target.mean):
                what = "The target policy's episodes do not end, so their return is not finite."
                mend = 'Say where they were cut ("max_steps"), or "discounted": true.'
                raise refuse("invalid_argument", "claim.returns", what, mend)
            best = answer(as_scored(found.mdp, sample.discounted, sample.max_steps), Question(), Effort())
            is_zero = abs(target.mean) <= 1e-9 * found.scale + found.error
            size = (found.scale or target.std) if is_zero else abs(target.mean)
            return cls(target, size, best.start_value + found.mdp.sign * best.error)

        return reference.remember(("yardstick", sample.discounted, sample.max_steps), measure)


def _judge(reference: Reference, stick: Yardstick, sample: Sample) -> tuple[Verdict, str]:
    standard, mean = reference.standard, stick.target.mean
    low, high = interval_of(sample, stick.target, stick.size, standard.confidence)
    margin, interval = standard.margin * stick.size + 1e-12, f"The {100 * standard.confidence:.10g}% interval"
    if (low > stick.best + 1e-12) if reference.mdp.sign > 0 else (high < stick.best - 1e-12):
        return "fail", f"{interval} lies beyond what any policy can earn."
    if low > mean + margin or high < mean - margin:
        return "fail", f"{interval} lies outside the margin of {standard.margin:.0%} around the target."
    if mean - margin <= low and high <= mean + margin and sample.episodes >= _FEWEST_EPISODES:
        return "pass", f"{interval} lies within {standard.margin:.0%} of the target."
    return "inconclusive", f"{interval} is too wide to tell."


def _episodes_needed(reference: Reference, stick: Yardstick, sample: Sample) -> int:
    """If the mean and the spread stayed as they are."""
    count = sample.episodes
    while count < _MOST_EPISODES:
        count = math.ceil(count * 1.1)
        successes = None if sample.successes is None else round(sample.mean * count)
        if _judge(reference, stick, replace(sample, episodes=count, successes=successes))[0] != "inconclusive":
            break
    return count


def ties_are_open(reference: Reference) -> bool:
    """Whether the target is any stationary optimal policy, and not one in particular."""
    return reference.question.policy is None and reference.question.recipe is None and reference.mdp.horizon is None


def _tie_note(reference: Reference, stick: Yardstick, sample: Sample) -> str | None:
    """If another optimal policy could have logged these returns."""
    if not ties_are_open(reference):
        return None
    least, most = reference.remember(
        ("ties", sample.discounted, sample.max_steps),
        lambda: range_over_ties(reference.answer, stick.target.mean, sample.discounted, sample.max_steps),
    )
    low, high = interval_of(sample, stick.target, stick.size, reference.standard.confidence)
    if low > most or high < least:
        return None
    return f"Tied optimal policies log from {least:.4g} to {most:.4g}. Give the policy with its returns."


def check_returns(reference: Reference, sample: Sample, names_policy: bool) -> Check:
    stick = Yardstick.of(reference, sample)
    if sample.must_be_binary and not is_binary(stick.target):
        what = "Scored this way, the model's episodes do not return just 0 or 1, so a success has no meaning."
        raise refuse("invalid_argument", "claim.returns", what, "Give the returns, or their mean and std.")
    verdict, message = _judge(reference, stick, sample)
    needs_episodes = verdict == "inconclusive"
    if not math.isfinite(reference.answer.error):
        verdict, message = "inconclusive", "The target policy could not be proven."
    elif verdict == "fail" and not names_policy and (note := _tie_note(reference, stick, sample)):
        verdict, message = "inconclusive", note
    check = Check(
        claim="returns",
        verdict=verdict,
        message=f"{message} Returns are taken as {scoring_words(sample.discounted, sample.max_steps)}.",
        tolerance=reference.standard.margin * stick.size,
        checked=sample.episodes,
        required=sample.episodes,
        worst=[Entry(claimed=sample.mean, true=stick.target.mean, error=abs(sample.mean - stick.target.mean))],
        target=stick.target.mean,
        mean=sample.mean,
        interval=list(interval_of(sample, stick.target, stick.size, reference.standard.confidence)),
        best_possible=as_value(stick.best),
        discounted=sample.discounted,
        max_steps=sample.max_steps,
    )
    if needs_episodes:
        # The sample's mean may be luck, so there must be enough to pass a learner that is on target too.
        on_target = replace(sample, mean=stick.target.mean)
        needed = max(_episodes_needed(reference, stick, outlook) for outlook in (sample, on_target))
        check.required = check.episodes_needed = needed
        check.message += f" About {check.episodes_needed:,} episodes would settle it."
    return check
