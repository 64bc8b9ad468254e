"""The `gym` form: the table and start distribution of a Gymnasium toy-text environment."""

from dataclasses import replace
from functools import lru_cache
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field, StrictStr

from dp_solver.forms.draft import Reading
from dp_solver.forms.scalars import Boolean, Chance, Number, Positive, Strict
from dp_solver.forms.table import read_table
from dp_solver.forms.validation import validate
from dp_solver.model.mdp import MDP, NumberedBoard
from dp_solver.model.refusal import refuse
from dp_solver.model.text import quote

_MOST_LAKE_CELLS = 40_000
_HARMLESS_WRAPPERS = {
    "TimeLimit",
    "OrderEnforcing",
    "PassiveEnvChecker",
    "RecordEpisodeStatistics",
    "RecordVideo",
    "Monitor",
}


class _Keywords(Strict):
    max_episode_steps: Positive | None = None
    # It has no bearing on the table.
    render_mode: Annotated[StrictStr | None, Field(exclude=True)] = None


class _Lake(_Keywords):
    desc: list[StrictStr] | None = None
    map_name: Literal["4x4", "8x8"] | None = None
    is_slippery: Boolean | None = None
    success_rate: Chance | None = None
    reward_schedule: tuple[Number, Number, Number] | None = None


class _Cliff(_Keywords):
    is_slippery: Boolean | None = None


class _Taxi(_Keywords):
    is_rainy: Boolean | None = None
    rainy_probability: Chance | None = None
    # A fickle passenger changes course inside step(), which the table does not show.
    fickle_passenger: Literal[False] | None = None


_FAMILIES: dict[str, tuple[type[_Keywords], tuple[str, ...]]] = {
    "gymnasium.envs.toy_text.frozen_lake": (_Lake, ("left", "down", "right", "up")),
    "gymnasium.envs.toy_text.cliffwalking": (_Cliff, ("up", "right", "down", "left")),
    "gymnasium.envs.toy_text.taxi": (_Taxi, ("south", "north", "east", "west", "pick up", "drop off")),
}


def _check_lake(desc: list[str]) -> None:
    cells = "".join(desc)
    if len(cells) > _MOST_LAKE_CELLS:
        what = f"It has more than {_MOST_LAKE_CELLS:,} cells."
        raise refuse("model_too_large", "params.desc", what, 'Use "preset": "frozen_lake", which takes any size.')
    if "S" not in cells or set(cells) - set("SFHG") or len(set(map(len, desc))) != 1:
        raise refuse("invalid_model", "params.desc", "It is not a map.", "Give rows of one length, of S, F, H and G.")


def _environment(name: str, **keywords: Any) -> Any:
    import gymnasium

    return gymnasium.make(name, disable_env_checker=True, **keywords)


# Making Taxi takes longer than solving it. A map of the user's own may be large, and is not kept.
_kept_environment = lru_cache(8)(_environment)


def _make(name: str, params: dict[str, Any]) -> Any:
    try:
        import gymnasium
    except ImportError:
        mend = 'Install the "gym" extra, use the preset frozen_lake or cliff_walking, or send env.P as "table".'
        raise refuse("invalid_model", "gym", "Gymnasium is not installed.", mend) from None
    # An id is only ever looked up in this list: gymnasium.make would import the module of "module:Env".
    families = {key: str(spec.entry_point).partition(":")[0] for key, spec in gymnasium.registry.items()}
    if families.get(name) not in _FAMILIES:
        known = ", ".join(key for key, family in families.items() if family in _FAMILIES)
        what = f"{quote(name)} is not among the installed Gymnasium's toy-text environments and versions."
        raise refuse("invalid_model", "gym", what, f"Use one of {known}.")
    valid = validate(_FAMILIES[families[name]][0], params, "invalid_model", "params", prefix=True)
    keywords = valid.model_dump(exclude_none=True)
    if "desc" in keywords:
        _check_lake(keywords["desc"])
    elif params.get("map_name", "") is None:
        what = "With none, Gymnasium draws a new map each time."
        raise refuse("invalid_model", "params.map_name", what, 'Give the map that was used, as "desc".')
    try:
        return (_environment if "desc" in keywords else _kept_environment)(name, **keywords)
    except TypeError as error:
        raise refuse("invalid_model", "params", "This Gymnasium lacks one of these keywords.", "Upgrade it.") from error


def _check_unaltered(environment: Any) -> None:
    wrapper = environment
    while wrapper is not environment.unwrapped:
        if (name := type(wrapper).__name__) not in _HARMLESS_WRAPPERS:
            what = f"The wrapper {name} may change rewards or moves, and the table would not show it."
            raise refuse("invalid_model", "gym", what, "Pass env.unwrapped if it changes neither.")
        wrapper = wrapper.env
    if getattr(wrapper, "fickle_passenger", False):
        raise refuse("invalid_model", "gym", "A fickle passenger is not in Taxi's table.", "Turn it off.")


def read_gym(reading: Reading) -> MDP:
    document = reading.document
    environment: Any = _make(document.gym, document.params or {}) if isinstance(document.gym, str) else document.gym
    if not hasattr(getattr(environment, "unwrapped", None), "P"):
        raise refuse(
            "invalid_model", "gym", f"It is {quote(environment)}.", "Give an id, or an environment with a table P."
        )
    _check_unaltered(environment)
    inner, spec = environment.unwrapped, environment.spec
    notes = [f"Gymnasium's own table for {spec.id if spec else type(inner).__name__}: done ends the episode."]
    if family := _FAMILIES.get(type(inner).__module__):
        notes.append(f"Actions: {', '.join(f'{number} {move}' for number, move in enumerate(family[1]))}.")
    if limit := spec and spec.max_episode_steps:
        notes.append(f"Its limit of {limit} steps applies to sampled returns only. Give horizon to solve under it.")
    if document.start is None and (start := getattr(inner, "initial_state_distrib", None)) is not None:
        chances = {str(state): float(start[state]) for state in np.flatnonzero(start)}
        document = document.model_copy(update={"start": chances})
    source = reading.source if isinstance(document.gym, str) else None
    reading = replace(reading, document=document, conventions=tuple(notes), max_steps=limit, source=source)
    mdp = read_table(reading, inner.P)
    shape = (inner.nrow, inner.ncol) if hasattr(inner, "nrow") else getattr(inner, "shape", None)
    in_own_order = document.states is None and document.actions is None
    return replace(mdp, board=NumberedBoard(shape, family[1])) if family and shape and in_own_order else mdp
