"""Chooses a forecaster on a split by time, scores it as exported, and calibrates its bands."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from denox_cloud.learning.predictors import Lesson, fit_predictor
from denox_shared.arrays import Floats, Ints, age, carry_forward
from denox_shared.durations import HOUR, MINUTE
from denox_shared.errors import BadInput
from denox_shared.model import Channel, Errors, Forecaster, Graph, Window
from denox_shared.model.forecaster import roughness, scaled_inputs
from denox_shared.model.graph import run_onnx
from denox_shared.site import Site
from denox_shared.table import History

FEWEST_READINGS = 60
MOST_EXAMPLES = 40_000
WINDOW_STEPS, MOST_HORIZONS = 64, 60
UNSEEN_SHARE = 0.3
MUST_BEAT_RIDGE_BY = 0.02


@dataclass(frozen=True)
class Trial:
    """A chosen forecaster, and how every candidate did on the last part of the history, unseen."""

    forecaster: Forecaster
    rmse: dict[str, Floats]
    """By predictor, at each horizon."""
    unseen_rows: Ints
    unseen_forecasts: Floats
    unseen_errors: Floats
    """Outcome minus forecast, [example, horizon]. Gaps in the outcome are bridged."""


def target_series(target: Floats, inputs: Sequence[Channel], history: History) -> Floats:
    """What windows are cut from: the target, holding through its gaps, then each scaled input."""
    held = carry_forward(target)
    first = held[np.argmax(~np.isnan(held))]
    return np.column_stack([np.where(np.isnan(held), first, held), scaled_inputs(inputs, history)])


def _spans(site: Site, readings: int) -> tuple[int, ...]:
    """About an hour of the past, or less where the history is short."""
    cycles = min(max(site.cycles(WINDOW_STEPS * MINUTE), WINDOW_STEPS), readings // 10)
    if cycles <= WINDOW_STEPS:
        return (1,) * cycles
    recent = WINDOW_STEPS // 4
    return (round((cycles - recent) / (WINDOW_STEPS - recent)),) * (WINDOW_STEPS - recent) + (1,) * recent


def _horizons(site: Site, readings: int) -> tuple[int, ...]:
    """Up to an hour ahead, or 24 cycles if that is longer."""
    furthest = min(max(site.cycles(HOUR), 24), readings // 10)
    spread = np.round(np.linspace(0, furthest, MOST_HORIZONS + 1)[1:])
    return tuple(np.unique(np.r_[1 : min(furthest, 6) + 1, np.maximum(spread, 1)]).astype(int).tolist())


def fit_forecaster(
    site: Site,
    history: History,
    tag: str,
    target: Floats,
    inputs: tuple[Channel, ...],
    predictors: Sequence[str],
    tick: Callable[[str], None],
) -> Trial:
    """`target` has a value per row of `history`, and NaN where there is none to learn from."""
    known = ~np.isnan(target)
    rows = np.flatnonzero(known)
    if len(rows) < FEWEST_READINGS:
        raise BadInput(
            f"{tag} has {len(rows)} good readings with the plant running; {FEWEST_READINGS} are needed"
        )
    horizons = _horizons(site, len(rows))
    bridged = np.interp(np.arange(len(target)), rows, target[rows])
    # An example may bridge a purge, but not an outage, in its recent past or in its future.
    in_outage = age(known) + age(known[::-1])[::-1] > max(site.cycles(15 * MINUTE), 6)
    clear = age(in_outage)
    rows = rows[rows + horizons[-1] <= rows[-1]]
    sound = rows[clear[rows + horizons[-1]] > horizons[-1] * 1.25]
    rows = sound if len(sound) > len(rows) / 4 else rows
    if len(rows) < FEWEST_READINGS / 2:
        raise BadInput(f"{tag} has too few good readings in a row to learn a forecast from")
    if len(rows) > MOST_EXAMPLES:
        rows = np.sort(np.random.default_rng(0).choice(rows, MOST_EXAMPLES, replace=False))

    ahead = rows[:, None] + np.array(horizons)
    changes = bridged[ahead] - target[rows, None]
    window = Window(spans=_spans(site, int(known.sum())), unit=float(changes.std()) or 1.0)
    series = target_series(target, inputs, history)
    windows = np.concatenate(
        [window.cut(series, part) for part in np.array_split(rows, len(rows) // 4096 + 1)]
    )
    unseen = slice(int(len(rows) * (1 - UNSEEN_SHARE)), None)
    seen = slice(0, max(int(np.searchsorted(rows, rows[unseen.start] - horizons[-1])), unseen.start // 2))
    lesson = Lesson(windows[seen], changes[seen] / window.unit, horizons)

    errors = {}
    for name in dict.fromkeys(["persistence", "ridge", *predictors]):
        tick(name)
        errors[name] = changes[unseen] - run_onnx(fit_predictor(name, lesson), windows[unseen]) * window.unit
    measured = known[ahead[unseen]] | ~known[ahead[unseen]].any(axis=0)
    rmse = {name: np.sqrt(np.square(error).mean(axis=0, where=measured)) for name, error in errors.items()}
    chosen = _choose(rmse, horizons)

    usual_roughness = float(roughness(windows).mean()) or 1.0
    widening = (1 + roughness(windows[unseen]) / usual_roughness) / 2
    band = np.nanquantile(
        np.where(measured, errors[chosen], np.nan) / widening[:, None], [0.05, 0.95], axis=0
    )
    forecaster = Forecaster(
        predictor=chosen,
        inputs=inputs,
        window=window,
        horizons=horizons,
        graph=Graph.of(fit_predictor(chosen, Lesson(windows, changes / window.unit, horizons)), windows),
        usual_roughness=usual_roughness,
        band=list(zip(np.minimum(band[0], 0).tolist(), np.maximum(band[1], 0).tolist(), strict=True)),
    )
    return Trial(forecaster, rmse, rows[unseen], bridged[ahead[unseen]] - errors[chosen], errors[chosen])


def _choose(rmse: dict[str, Floats], horizons: tuple[int, ...]) -> str:
    """The least error relative to persistence, near horizons counting most. A tie goes to the simpler."""
    weights = 1 / np.array(horizons)
    relative = {
        name: np.average(each / (rmse["persistence"] + 1e-12), weights=weights) for name, each in rmse.items()
    }
    return min(
        relative,
        key=lambda name: relative[name] + MUST_BEAT_RIDGE_BY * (name not in ("persistence", "ridge")),
    )


def summarise_errors(site: Site, trial: Trial) -> Errors:
    """The size and tail of the unseen errors once they are summed, as a permit's average sums them."""
    horizons = np.array(trial.forecaster.horizons)
    sums = np.cumsum(trial.unseen_errors * np.diff(horizons, prepend=0), axis=1)
    summed = np.sqrt(np.square(sums).mean(axis=0)) + 1e-9
    at = np.argmin(np.abs(horizons * site.cycle - 10 * MINUTE))
    # A short history may hold no burst, so the tail is never taken as lighter than a bell curve's.
    tail = np.maximum(np.quantile(sums[:, at] / summed[at], [0.9, 0.99]), [1.28, 2.33])
    return Errors(summed=summed.tolist(), tail=(1.28, float(tail[1])))
