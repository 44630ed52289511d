"""The commands, one file per group. Each imports what it needs only when it runs, so that help is quick."""

from argparse import ArgumentParser, Namespace, _SubParsersAction
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeAlias

Commands: TypeAlias = "_SubParsersAction[ArgumentParser]"


@dataclass(frozen=True)
class Result:
    """What a command prints: `text` for people, or `data` with --json."""

    text: str
    data: dict[str, Any] = field(default_factory=dict)
    status: int = 0


def add_command(
    commands: Commands, name: str, run: Callable[[Namespace], Result], *inputs: str
) -> ArgumentParser:
    """Add a command that `run`'s docstring describes. `inputs` are any of "history", "site" and "model"."""
    parser = commands.add_parser(name, help=run.__doc__, description=run.__doc__)
    parser.set_defaults(run=run)
    if "history" in inputs:
        parser.add_argument("history", nargs="+", type=Path, metavar="HISTORY", help="history files")
    if "site" in inputs:
        parser.add_argument("--site", required=True, type=Path, help="the site file")
    if "model" in inputs:
        parser.add_argument("--model", required=True, type=Path, help="the model file")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    return parser


def add_group(commands: Commands, name: str, summary: str) -> Commands:
    parser = commands.add_parser(name, help=summary, description=summary)
    return parser.add_subparsers(required=True, metavar="COMMAND")
