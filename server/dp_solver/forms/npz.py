"""A model as NumPy arrays in a file: first, indptr, next, prob and reward. Pickles are never read."""

import zipfile
import zlib
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np

from dp_solver.forms.draft import Draft, Reading, complete, names_for, outline
from dp_solver.model.budget import checkpoint, reserve_model
from dp_solver.model.choices import are_offsets, narrowed
from dp_solver.model.mdp import MDP
from dp_solver.model.refusal import refuse
from dp_solver.model.rules import check_state_count

_KINDS = {"first": "iu", "indptr": "iu", "next": "iu", "prob": "iuf", "reward": "iuf"}
_UNREADABLE = zipfile.BadZipFile, zlib.error, ValueError, EOFError, OSError, RuntimeError, SyntaxError, TokenError
_LAYOUT = "State s owns choices first[s]:first[s+1], and choice c owns entries indptr[c]:indptr[c+1] of next and prob."


def _declared_length(archive: zipfile.ZipFile, name: str, where: str) -> int:
    if f"{name}.npy" not in archive.namelist():
        raise refuse("invalid_model", where, f'It has no array "{name}".', f"Save {', '.join(_KINDS)}. {_LAYOUT}")
    with archive.open(f"{name}.npy") as member:
        formats: Any = np.lib.format
        read = formats.read_array_header_1_0 if formats.read_magic(member) == (1, 0) else formats.read_array_header_2_0
        shape, _, dtype = read(member)
    if len(shape) != 1 or dtype.kind not in _KINDS[name]:
        kind = "numbers" if "f" in _KINDS[name] else "integers"
        raise refuse(
            "invalid_model", f"{where}, {name}", f"It has shape {shape} and type {dtype}.", f"Save a vector of {kind}."
        )
    return int(shape[0])


def _load(path: Path, where: str) -> dict[str, Any]:
    with zipfile.ZipFile(path) as archive:
        lengths = {name: _declared_length(archive, name, where) for name in _KINDS}
        check_state_count(lengths["first"] - 1, where)
        n_choices, n_transitions = max(lengths["indptr"], lengths["reward"]), max(lengths["next"], lengths["prob"])
        reserve_model(lengths["first"], n_choices, n_transitions, where)
        arrays = {}
        for name in _KINDS:
            checkpoint()
            with archive.open(f"{name}.npy") as member:
                arrays[name] = np.lib.format.read_array(member, allow_pickle=False)
        return arrays


def read_npz(reading: Reading, path: Path, where: str) -> MDP:
    try:
        arrays = _load(path, where)
    except _UNREADABLE as error:
        raise refuse("invalid_model", where, "It is not a readable .npz file.", "Save it with numpy.savez.") from error
    first, indptr, successor, prob, reward = arrays.values()
    for name, starts, end in (("first", first, len(reward)), ("indptr", indptr, len(prob))):
        if not are_offsets(starts, end):
            raise refuse("invalid_model", f"{where}, {name}", f"It does not rise from 0 to {end}.", _LAYOUT)
    if len(indptr) != len(reward) + 1 or len(successor) != len(prob):
        raise refuse("invalid_model", where, "The lengths of its arrays do not agree.", _LAYOUT)
    document = reading.document
    states = names_for(document.states, len(first) - 1, "states")
    actions = names_for(document.actions, int(np.diff(first).max()), "actions")
    indices = first.astype(np.int32, copy=False), indptr.astype(np.int32, copy=False), narrowed(successor)
    draft = Draft(*indices, prob.astype(np.float64, copy=False), reward=reward.astype(np.float64, copy=False))
    return complete(reading, outline(reading, states, actions), draft, ends=True)
