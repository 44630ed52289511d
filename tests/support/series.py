"""Made-up signals, and sites to hold them."""

import json

import numpy as np
from scipy.signal import lfilter

from denox.cli import main
from denox_shared.site import Site
from denox_shared.table import History


def wandering(random, rows, memory=0.9):
    """A signal with a variance of one."""
    return lfilter([np.sqrt(1 - memory**2)], [1, -memory], random.normal(size=rows))


def site_and_history(columns, **roles):
    """A minute's cycle. `nox` is the emission."""
    tags = {name: {"role": (roles | {"nox": "emission"}).get(name, "process")} for name in columns}
    site = Site.model_validate({"name": "made-up", "timezone": "UTC", "cycle": "60s", "tags": tags})
    return site, History(1_800_000_000, 60, tuple(columns), np.column_stack(list(columns.values())))


def answer(capsys, *arguments):
    """What a command prints with --json."""
    assert main([*map(str, arguments), "--json"]) == 0, capsys.readouterr().err
    return json.loads(capsys.readouterr().out)


def refusal(capsys, *arguments):
    assert main(list(map(str, arguments))) == 2
    return capsys.readouterr().err
