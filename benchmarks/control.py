"""denox beside the PIDs on the simulated plants. Every figure that it prints is simulated.

    python benchmarks/control.py [reference] [ageing] [identification] [families] [permits] [year]

Each model is trained with default settings on 21 days of as-found history, and run on other weather.
Baselines are slow and never change, so DENOX_BENCH_CACHE may name a folder that keeps them between runs.
"""

import argparse
import os
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial

import numpy as np
from joblib import Memory
from matplotlib.figure import Figure
from threadpoolctl import threadpool_limits

from denox_cloud.learning.identify import identify
from denox_cloud.learning.inputs import running
from denox_cloud.learning.train import train
from denox_cloud.reports.comparison import as_text
from denox_edge.control.controller import Controller
from denox_shared.readings import Quality, check_history
from denox_simulator.baselines import best_pid, floor, run_pid
from denox_simulator.plants import DOSING_KINDS, make_plant
from denox_simulator.rig import run
from denox_simulator.scoring import Score, score
from denox_simulator.truth import true_gain
from denox_simulator.unit import Unit

HISTORY_SEED, WEATHER_SEED = 200, 201
UNSEEN_DRAWS = range(11, 16)
"""The controller's constants were chosen on draws 0 to 2."""
cached = Memory(os.environ.get("DENOX_BENCH_CACHE"), verbose=0).cache


@dataclass(frozen=True)
class Case:
    kind: str
    draw: int = 0
    days: float = 14
    ageing: bool = False
    limit: tuple = ()
    """Keys that replace those of the NOx limit."""
    slip_limit: float | None = None

    def plant(self, days, seed):
        plant = make_plant(self.kind, days, seed, self.draw)
        tags, limits = plant.site_table["tags"], [plant.site_table["limits"][0] | dict(self.limit)]
        if self.slip_limit:
            tags = tags | {"slip": {"role": "slip", "unit": "ppm"}}
            limits.append({"tag": "slip", "max": self.slip_limit, "average": "1h", "share": 0.995})
        return plant.with_site(tags=tags, limits=limits)

    def weather(self):
        plant = self.plant(self.days, WEATHER_SEED)
        return plant.ageing(0.25, days=4, from_day=1) if self.ageing else plant


@dataclass(frozen=True)
class Outcome:
    score: Score
    averages: list
    vetoes: int
    hand_backs: int
    dose_by_minute: np.ndarray


@cached
def baseline(case, name):
    plant = case.weather()
    if name == "floor":
        return floor(plant)
    tuning = None if name == "as_found" else best_pid(plant, trimmed=name == "trimmed_pid")
    return score(plant.site, run_pid(plant, tuning))


def denox(case):
    history_plant, plant = case.plant(21, HISTORY_SEED), case.weather()
    controller = Controller(plant.site, train(plant.site, Unit(history_plant).record()).model)
    unit = Unit(plant)
    for _ in run(unit, controller):
        pass
    trace = unit.trace()
    dose = trace.flow.sum(axis=1).reshape(-1, 60)
    return Outcome(
        score(plant.site, trace),
        trace.averages(plant.site),
        controller.vetoes,
        unit.dcs.sheds,
        dose.mean(axis=0),
    )


def compared(case, names):
    return denox(case), *(baseline(case, name) for name in names)


def show(title, *rows):
    print(f"\n{title}\n{as_text([[str(cell) for cell in row] for row in rows])}", flush=True)


def reference(pool, _):
    names = ("floor", "as_found", "tuned_pid", "trimmed_pid")
    rows = [
        (
            "Plant",
            "Controller",
            "Compliance",
            "Reagent",
            "Waste",
            "Slip",
            "p99",
            "Travel",
            "Vetoes",
            "Hand-backs",
        )
    ]
    cases = [Case(kind) for kind in DOSING_KINDS]
    for case, (ours, least, *others) in zip(
        cases, pool.map(partial(compared, names=names), cases), strict=True
    ):
        for name, each in zip(("denox", *names[1:]), (ours.score, *others), strict=True):
            figures = (
                f"{each.compliance:.1%} {each.reagent:.2f} {each.waste(least) / least:.2%} {each.slip:.2f}"
            )
            guard = (ours.vetoes, ours.hand_backs) if name == "denox" else ("", "")
            rows.append((case.kind, name, *figures.split(), f"{each.peak:.1f}", f"{each.travel:.2f}", *guard))
    show("Reference plants, 14 days. Waste is reagent above the floor.", *rows)


def ageing(pool, _):
    rows = [("Plant", "Compliance", "Tuned PID's", "Slip / tuned PID's", "In control")]
    cases = [Case(kind, days=7, ageing=True) for kind in ("glass", "coal")]
    for case, (ours, pid) in zip(cases, pool.map(partial(compared, names=["tuned_pid"]), cases), strict=True):
        shares = (f"{share:.1%}" for share in (ours.score.compliance, pid.compliance))
        rows.append((case.kind, *shares, f"{ours.score.slip / pid.slip:.2f}", f"{ours.score.in_control:.1%}"))
    show("A quarter of the catalyst's activity lost over days 2 to 5 of 7, with no retraining.", *rows)


def gain_ratio(case, manual):
    plant = case.plant(21, HISTORY_SEED)
    history = Unit(plant, manual=manual).record()
    good = check_history(plant.site, history).keeping(Quality.GOOD)
    _, (response,) = identify(plant.site, good, running(plant.site, good), "nox")
    return "-" if response.gain is None else f"{response.gain / true_gain(plant, history):.2f}"


def identification(pool, _):
    draws, rows = (0, *UNSEEN_DRAWS), []
    for manual in (True, False):
        for kind in DOSING_KINDS:
            ratios = pool.map(partial(gain_ratio, manual=manual), [Case(kind, draw) for draw in draws])
            rows.append((kind, "some" if manual else "none", *ratios))
    show("Identified gain over the true gain; - is not identified.", ("Plant", "Manual", *draws), *rows)


def families(pool, arguments):
    header = (
        "Compliance",
        "Worst draw",
        "Waste/tuned",
        "Waste/trimmed",
        "Travel/tuned",
        "p99/tuned",
        "Slip/tuned",
    )
    rows, figure = [("Kind", *header, "Vetoes", "Hand-backs")], Figure(figsize=(8, 3), layout="constrained")
    axes, draws = figure.subplots(), UNSEEN_DRAWS[: arguments.draws]
    for kind in DOSING_KINDS:
        work = partial(compared, names=("floor", "tuned_pid", "trimmed_pid"))
        ours, least, tuned, trimmed = zip(*pool.map(work, [Case(kind, d) for d in draws]), strict=True)
        scores = [each.score for each in ours]
        shares = [each.compliance for each in scores]
        ratios = [
            [
                (
                    a.waste(f) / b.waste(f),
                    a.waste(f) / c.waste(f),
                    a.travel / b.travel,
                    a.peak / b.peak,
                    a.slip / b.slip,
                )
            ]
            for a, b, c, f in zip(scores, tuned, trimmed, least, strict=True)
        ]
        means = (f"{ratio:.2f}" for ratio in np.mean(ratios, axis=(0, 1)))
        guard = (sum(each.vetoes for each in ours), sum(each.hand_backs for each in ours))
        rows.append((kind, f"{np.mean(shares):.2%}", f"{min(shares):.1%}", *means, *guard))
        doses = np.mean([each.dose_by_minute / each.dose_by_minute.mean() for each in ours], axis=0)
        axes.plot(100 * (doses - 1), label=kind)
    show(
        f"{len(draws)} unseen draws of each kind, 14 days each. Ratios are means over the draws.",
        *rows,
    )
    if arguments.plot:
        axes.set(xlabel="Minute of the hour", ylabel="Mean dose, % from its average", ylim=(-10, 10))
        axes.legend(ncols=4, frameon=False)
        figure.savefig(arguments.plot, dpi=100)


def limits_table(pool, title, cases):
    rows = [("Case", "Limit", "Averages", "Missed", "Mean / limit", "Worst / limit", "In control", "Vetoes")]
    for (name, case), ours in zip(cases.items(), pool.map(denox, cases.values()), strict=True):
        for limit, each in zip(case.plant(1, 0).site.limits, ours.averages, strict=True):
            ratios = (f"{summary(each.mean) / limit.max:.3f}" for summary in (np.mean, np.max))
            control = f"{ours.score.in_control:.2%}"
            rows.append(
                (name, limit.label, len(each.mean), each.exceeds.sum(), *ratios, control, ours.vetoes)
            )
    show(title, *rows)


def permits(pool, _):
    cases = {
        "cement, daily": Case("cement", days=7, limit=(("average", "1d"),)),
        "sludge, half-hourly": Case("sludge", days=7, limit=(("average", "30min"),)),
        "glass, rolling hour": Case("glass", days=7, limit=(("rolling", True),)),
        "cement, slip binds": Case("cement", days=7, slip_limit=14),
        "coal, two sides": Case("coal-two-sided", days=7),
    }
    limits_table(pool, "Other permits, 7 days each.", cases)


def year(pool, _):
    cases = {kind: Case(kind, days=365, limit=(("share", 0.999),)) for kind in DOSING_KINDS}
    limits_table(pool, "A year at the default share, with no retraining.", cases)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (reference, ageing, identification, families, permits, year)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["reference"], help=", ".join(parts))
    parser.add_argument("--plot", help="where `families` draws dose by minute of the hour")
    parser.add_argument("--draws", type=int, default=len(UNSEEN_DRAWS), help="of each kind, for `families`")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    options = parser.parse_args()
    with ProcessPoolExecutor(options.jobs, initializer=threadpool_limits, initargs=(1,)) as workers:
        for part in options.parts:
            parts[part](workers, options)
