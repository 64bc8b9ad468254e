"""Students' own runs pass however they are rounded, and an answer that says nothing earns nothing."""

import gymnasium
import numpy as np
import pytest
from gymnasium.envs.toy_text.frozen_lake import generate_random_map

import dp_solver
from tests.models import rows

CORNERS = {"rows": ["T...", "....", "....", "...T"], "step_reward": -1, "cells": {"T": {"terminal": True}}}
LAKE = {"gym": "FrozenLake-v1", "gamma": 0.99}


def verdict(mdp, claim, **arguments):
    return dp_solver.verify(mdp, claim, **arguments).verdict


def students_run(params, gamma, theta):
    table = gymnasium.make("FrozenLake-v1", **params).unwrapped.P
    moves, rewards = np.zeros((len(table), 4, len(table))), np.zeros((len(table), 4))
    for state, action in np.ndindex(rewards.shape):
        for prob, successor, reward, done in table[state][action]:
            moves[state, action, successor] += prob * (not done)
            rewards[state, action] += prob * reward
    values, change = np.zeros(len(table)), 1
    while change >= theta:
        q = rewards + gamma * moves @ values
        change, values = np.abs(q.max(1) - values).max(), q.max(1)
    return values, q


@pytest.mark.parametrize("gamma", [0.9, 0.99, 1])
@pytest.mark.parametrize("seed", range(4))
def test_a_run_to_the_usual_theta_passes_when_it_is_rounded(seed, gamma):
    params = {"desc": generate_random_map(8, 0.85, seed=seed)} if seed else {}
    mdp, (values, q) = LAKE | {"params": params, "gamma": gamma}, students_run(params, gamma, 1e-6)
    for decimals in (3, 4):
        claim = {"values": values.round(decimals), "q_values": q.round(decimals)}
        assert verdict(mdp, claim) == "pass"
        # With no discount such a run is too far off to give the fourth decimal, if that is asked for.
        assert (gamma, decimals) == (1, 4) or verdict(mdp, claim, decimals=decimals) == "pass"
    early = {"values": students_run(params, gamma, 1e-3)[0].round(4)}
    assert verdict(mdp, early) == verdict(mdp, early, decimals=4) == "fail"


def test_a_small_start_value_from_a_finished_run():
    mdp = LAKE | {"params": {"map_name": "8x8"}, "gamma": 0.8}
    start = students_run(mdp["params"], 0.8, 1e-8)[0][0]
    assert [verdict(mdp, {"start_value": claim}) for claim in (start, 0.99 * start, 0)] == ["pass", "fail", "fail"]


@pytest.mark.parametrize(("claim", "arguments"), [({"source": "q_learning"}, {}), ({}, {"margin": 0.1})])
def test_with_a_horizon_a_margin_covers_every_stage(claim, arguments):
    cliff = {"gym": "CliffWalking-v1", "gamma": 1, "horizon": 20}
    check = dp_solver.verify(cliff, claim | {"policy": [0] * 48}, **arguments).checks[0]
    assert (check.verdict, check.earns, check.loss) == ("fail", pytest.approx(-20), pytest.approx(7))
    lake = LAKE | {"gamma": 1, "horizon": 100}
    assert [verdict(lake, claim | {"policy": [action] * 16}, **arguments) for action in range(4)] == ["fail"] * 4
    assert verdict(lake, claim | {"policy": dp_solver.solve(LAKE).policy}, **arguments) == "pass"
    # The best first decision is to wait, though to wait for ever earns a fifth of the best.
    selling = rows("x wait x 1 1; x sell T 1 13", 1) | {"horizon": 3}
    assert verdict(selling, claim | {"policy": {"x": "wait"}}, **arguments) == "pass"


def test_a_margin_from_a_terminal_start_holds_in_every_state():
    mdp = {"grid": CORNERS, "gamma": 1}
    assert verdict(mdp, {"policy": ["down"] * 16}, margin=0.05) == "fail"
    assert verdict(mdp, {"policy": dp_solver.solve(mdp).policy}, margin=0.05) == "pass"


@pytest.mark.parametrize("mdp", [{"gym": "FrozenLake8x8-v1", "gamma": 1}, {"gym": "CliffWalking-v1", "gamma": 0.9}])
def test_a_learned_table_that_ranks_no_action_does_not_pass(mdp):
    solved = dp_solver.solve(mdp, include=["q_values"])
    alike = np.repeat(solved.value_array[:, None], 4, 1)
    assert verdict(mdp, {"q_values": alike, "source": "q_learning"}) == "inconclusive"
    assert verdict(mdp, {"q_values": solved.q_values, "source": "q_learning"}) == "pass"


def test_visits_do_not_excuse_an_entry_that_was_asked_for():
    claim = {"values": {0: 99, 14: 0.8628}, "visits": {14: 100}, "source": "q_learning"}
    assert verdict(LAKE, claim, entries=[0, 14]) == "fail"
    assert verdict(LAKE, claim | {"values": {0: 0.54, 14: 0.8628}}, entries=[0, 14]) == "pass"


def test_nan_where_the_episode_is_over(tmp_path):
    values, q = students_run({}, 0.99, 1e-9)
    values, q = np.where(values == 0, np.nan, values), np.where(q == 0, np.nan, q)
    assert verdict(LAKE, {"values": values, "q_values": q}) == "pass"
    assert verdict(LAKE, {"values": np.append(np.nan, values[1:])}) == "fail"
    (sheet := tmp_path / "class.csv").write_text(f'student,q\n1,"{values}"\n2,"{values.tolist()}"\n')
    book = dp_solver.grade({"questions": [{"id": "q", "mdp": LAKE, "require": ["values"]}]}, sheet)
    assert [student.points for student in book.students] == [1, 1]
