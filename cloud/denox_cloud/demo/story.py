"""The demo from start to end."""

import asyncio
import sys
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import tomlkit
from tqdm import tqdm

from denox_cloud.demo.loop import control
from denox_cloud.learning.train import train
from denox_cloud.reports.comparison import add_comparison
from denox_cloud.reports.page import Page
from denox_cloud.reports.training import training_report
from denox_shared.files import replacing
from denox_shared.history import write_history
from denox_shared.model import save_model
from denox_shared.site import Site
from denox_simulator.baselines import best_pid, run_pid
from denox_simulator.plants import make_plant
from denox_simulator.scoring import Score, score
from denox_simulator.unit import Unit

KIND, HISTORY_DAYS, DAYS = "glass", 21, 3


@dataclass(frozen=True)
class Outcome:
    site: Site
    cycles: int
    scores: dict[str, Score]
    report: Path


def run_demo(out: Path) -> Outcome:
    past, plant = make_plant(KIND, HISTORY_DAYS, seed=0), make_plant(KIND, DAYS, seed=1)
    site, unit = plant.site, Unit(plant)
    print(f"Training on {HISTORY_DAYS} days of simulated history.", file=sys.stderr)
    history = Unit(past).record()
    training = train(site, history, ["ridge"], progress=True)
    with TemporaryDirectory() as state, tqdm(total=plant.minutes, leave=False, disable=None) as bar:
        cycles = asyncio.run(control(unit, training.model, Path(state), lambda _: bar.update()))
    traces = {"denox": unit.trace(), "tuned_pid": run_pid(plant, best_pid(plant)), "as_found": run_pid(plant)}
    scores = {name: score(site, trace) for name, trace in traces.items()}

    page = Page("denox on a simulated glass furnace")
    add_comparison(page, site, traces, scores)
    page.write(out / "report.html")
    training_report(site, training).write(out / "model-report.html")
    save_model(training.model, out / "model.denox")
    write_history(history, out / "history.csv")
    with replacing(out / "site.toml") as scratch:
        scratch.write_text(tomlkit.dumps(plant.site_table), encoding="utf-8")
    return Outcome(site, cycles, scores, out / "report.html")
