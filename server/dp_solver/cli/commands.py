"""The commands. Exit 0: converged, passed, or stopped where textbook asked. 1: any other result. 2: refused."""

import json
import sys
from collections.abc import Iterable
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from dp_solver import api
from dp_solver.cli import display, inputs, options, outputs
from dp_solver.cli.options import AsJson, ModelWords, Params, Plot, TimeLimit, Tolerance
from dp_solver.engine.run import AS_ASKED
from dp_solver.forms.load import expand_preset
from dp_solver.forms.presets import PRESETS
from dp_solver.grading.grade import grade as grade_class
from dp_solver.mcp.limits import Limits
from dp_solver.model.refusal import Refusal
from dp_solver.model.rules import gamma_flags
from dp_solver.model.text import counted
from dp_solver.tools.citation import setting
from dp_solver.tools.results import Result
from dp_solver.tools.warm_up import compile_everything
from dp_solver.version import __version__

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
takes_model, takes_target = options.taking("model", options.model), options.taking("meant", options.target)


def _print(lines: Iterable[str]) -> None:
    print(display.printable("\n".join(lines)))


def _print_json(item: Any, indent: int | None = None) -> None:
    print(json.dumps(item, ensure_ascii=False, indent=indent))


def _finish(result: Result, lines: Iterable[str] | None, plot: Path | None, succeeded: bool) -> None:
    """With no lines, print the JSON."""
    if lines is None:
        _print_json(result.to_dict())
    else:
        _print(lines)
    if plot is not None and result.png is not None:
        with outputs.writing(plot) as file:
            file.write(result.png)
    raise typer.Exit(0 if succeeded else 1)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"dp-solver {__version__}")
        raise typer.Exit


@app.callback()
def about(
    _: Annotated[bool, Option("--version", callback=_show_version, is_eager=True, help="Print the version.")] = False,
) -> None:
    """The exact answer to a tabular Markov decision process, with a proof."""


@app.command()
@takes_model
def choose(
    model: ModelWords,
    n_states: Annotated[int | None, Option(help="With --n-actions and --gamma, in place of a model.")] = None,
    n_actions: int | None = None,
    tolerance: Tolerance = None,
    as_json: AsJson = False,
) -> None:
    """Say which algorithm suits a model, or a size, and why."""
    problem = model.overrides if model.word is None else {"mdp": model.document()}
    choice = api.choose_algorithm(**problem, n_states=n_states, n_actions=n_actions, tolerance=tolerance)
    _finish(choice, None if as_json else display.show_choice(choice), None, succeeded=True)


@app.command()
@takes_model
@takes_target
def solve(
    model: ModelWords,
    meant: dict[str, Any],
    tolerance: Tolerance = None,
    exact: Annotated[bool, Option("--exact", help="Also give fractions.")] = False,
    states: Annotated[list[str] | None, Option("--state", "--states", help="One to report. Repeat for more.")] = None,
    vary: Annotated[str | None, Option(help="NAME=A,B,C, or JSON: solve again for each value.")] = None,
    include: Annotated[list[str] | None, Option(help="Any of q_values, optimal_actions, trace and grid.")] = None,
    time_limit: TimeLimit = None,
    out: Annotated[Path | None, Option(help="Write every value and action to this .json, .csv or .npz file.")] = None,
    plot: Plot = None,
    as_json: AsJson = False,
) -> None:
    """Find the values and a policy, with a proven bound."""
    outputs.check_destination(out, "--out", tuple(outputs.WRITERS), [model.word])
    outputs.check_destination(plot, "--plot", (".png",), [model.word])
    asked = [word.strip() for words in include or () for word in words.split(",")]
    extras = asked + [extra for extra, wanted in (("plot", plot), ("grid", not as_json)) if wanted]
    arguments = inputs.given(tolerance=tolerance, exact=exact, states=states, include=extras, time_limit=time_limit)
    with display.showing_progress():
        result = api.solve(model.document(), **arguments, **meant, vary=vary and inputs.variation(vary))
    if "grid" not in asked:
        result.flags = [flag for flag in result.flags if flag.code != "no_grid"]
    if out is not None:
        outputs.write_solution(result, out)
    as_asked = result.status == "not_converged" and result.report.stopped_by in AS_ASKED
    lines = None if as_json else display.show_solution(result, bool(states))
    _finish(result, lines, plot, result.status == "converged" or as_asked)


@app.command()
@takes_model
@takes_target
def verify(
    model: ModelWords,
    claim: Annotated[str | None, Argument(help="A JSON file, JSON text, or - for standard input.")] = None,
    *,
    target: Annotated[str | None, Option(help="What it should equal, as JSON. The next four set its keys.")] = None,
    meant: dict[str, Any],
    tolerance: Tolerance = None,
    decimals: Annotated[int | None, Option(help="The decimals that the answer was rounded to.")] = None,
    scope: Annotated[str | None, Option(help="all, given or reachable.")] = None,
    confidence: Annotated[float | None, Option(help="For sampled claims. Default 0.99.")] = None,
    margin: Annotated[float | None, Option(help="For sampled claims: a share of the target. Default 0.1.")] = None,
    time_limit: TimeLimit = None,
    plot: Plot = None,
    as_json: AsJson = False,
) -> None:
    """Judge a claimed answer, and name the likely mistake."""
    outputs.check_destination(plot, "--plot", (".png",), [model.word, claim])
    whole = inputs.data(target, "--target") if target else {}
    arguments = inputs.given(tolerance=tolerance, decimals=decimals, scope=scope, confidence=confidence, margin=margin)
    arguments |= {"target": whole | meant if isinstance(whole, dict) else whole, "include": plot and ["plot"]}
    with display.showing_progress():
        result = api.verify(model.document(), claim and inputs.data(claim, "claim"), time_limit=time_limit, **arguments)
    _finish(result, None if as_json else display.show_verdict(result), plot, result.verdict == "pass")


@app.command()
@takes_model
def validate(model: ModelWords, as_json: AsJson = False) -> None:
    """Check a model without solving it."""
    with display.showing_progress():
        mdp = api.load(model.document())
    flags = [*gamma_flags(mdp.gamma, mdp.horizon), *mdp.flags]
    sizes = {"n_states": mdp.n_states, "n_actions": mdp.n_actions, "n_transitions": len(mdp.table.prob)}
    if as_json:
        _print_json({"valid": True, **sizes, "flags": list(map(vars, flags)), "model_id": mdp.model_id})
    else:
        summary = f"Valid: {setting(mdp)}, {counted(sizes['n_transitions'], 'transition')} (model {mdp.model_id})."
        _print([summary, *display.notes(flags, list(mdp.conventions))])


@app.command()
def preset(name: Annotated[str | None, Argument(help="With none, list them.")] = None, params: Params = None) -> None:
    """Print a preset as a document that you can edit."""
    if name is None:
        _print(f"{key}: {', '.join(kind.model_fields)}" for key, kind in PRESETS.items())
    else:
        _print_json(expand_preset({"preset": name, "params": inputs.parameters(params)})[0], indent=1)


class Format(StrEnum):
    csv = "csv"
    gradescope = "gradescope"


@app.command()
def grade(
    assignment: Annotated[str, Argument(help="A JSON file.")],
    submissions: Annotated[str, Argument(help="A folder of STUDENT.json files, one such file, or a CSV.")],
    form: Annotated[Format, Option("--format")] = Format.csv,
    out: Annotated[Path | None, Option(help="Default: standard output.")] = None,
    as_json: Annotated[bool, Option("--json", help="Print the whole gradebook as JSON.")] = False,
) -> None:
    """Grade a class."""
    outputs.check_destination(out, "--out", (), [assignment, submissions])
    with display.showing_progress():
        book = grade_class(assignment, submissions)
    if out is not None and form is Format.gradescope:
        outputs.write_gradescope(book, out)
    elif out is not None:
        with outputs.writing(out) as file:
            file.write(outputs.for_spreadsheets(book.to_csv()))
    if as_json:
        print(json.dumps(book.to_dict()))
    elif out is not None:
        _print(display.show_gradebook(book))
    elif form is Format.csv:
        _print(book.to_csv().splitlines())
        sys.stderr.writelines(f"{display.printable(line)}\n" for line in display.notes(book.flags)[1:])
    elif len(book.students) == 1:
        print(json.dumps(book.to_gradescope(book.students[0]), indent=1))
    else:
        raise outputs.not_one_student()


@app.command("warm-up")
def warm_up() -> None:
    """Compile every kernel now, so that the first large model does not wait. Once for each install."""
    with display.showing_progress():
        compile_everything()


@app.command()
def serve(
    http: Annotated[bool, Option("--http", help="Serve Streamable HTTP at /mcp in place of stdio.")] = False,
    host: Annotated[str, Option(help="Any address but loopback needs DP_SOLVER_TOKEN.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535)] = 8000,
    hosts: Annotated[list[str] | None, Option("--allow-host", help="A name by which clients reach it.")] = None,
    origins: Annotated[list[str] | None, Option("--allow-origin", help="A web origin that may call it.")] = None,
    root: Annotated[Path | None, Option(exists=True, file_okay=False, help="Read files below this folder.")] = None,
    workers: Annotated[int, Option(min=1, help="Large calls at once.")] = Limits.workers,
    queue: Annotated[int, Option(min=0, help="Calls that may wait before the answer is busy.")] = Limits.queue,
    memory_mb: Annotated[int | None, Option(min=64, help="For calls and models. Default: 3/4 of what is free.")] = None,
    max_seconds: Annotated[float, Option(min=0.001, help="The longest time_limit.")] = Limits.max_seconds,
    max_request_mb: Annotated[int, Option(min=1, help="The largest request.")] = Limits.max_request_mb,
) -> None:
    """Run the MCP server."""
    limits = Limits(root, workers, queue, memory_mb and memory_mb * 10**6, max_seconds, max_request_mb)
    # The SDK takes most of a second to import, which no other command should pay.
    if http:
        from dp_solver.mcp.http import serve_http

        serve_http(limits, host, port, hosts or [], origins or [])
    else:
        from dp_solver.mcp.stdio import serve_stdio

        serve_stdio(limits)


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(encoding="utf-8", errors="backslashreplace")  # type: ignore[union-attr]
    try:
        app(prog_name="dp-solver")
    except Refusal as refusal:
        print(display.printable(str(refusal)), file=sys.stderr)
        sys.exit(2)
