"""`denox demo`."""

from argparse import Namespace
from dataclasses import asdict
from pathlib import Path

from denox.commands import Commands, Result, add_command


def register(commands: Commands) -> None:
    parser = add_command(commands, "demo", demo)
    parser.add_argument("--out", type=Path, default=Path("demo"), help="the folder for the report (demo)")


def demo(arguments: Namespace) -> Result:
    """Run the whole loop on a simulated plant, and compare it with PID control."""
    from denox_cloud.demo.story import run_demo
    from denox_cloud.reports.comparison import as_text, score_rows
    from denox_shared.errors import BadInput

    try:
        arguments.out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise BadInput(f"--out: cannot make the folder {arguments.out}: {error.strerror}") from None
    outcome = run_demo(arguments.out)
    lines = [as_text(score_rows(outcome.site, outcome.scores)), f"All simulated. Report: {outcome.report}"]
    data = {
        "cycles": outcome.cycles,
        "controllers": {name: asdict(score) for name, score in outcome.scores.items()},
        "report": str(outcome.report),
    }
    return Result("\n".join(lines), data)
