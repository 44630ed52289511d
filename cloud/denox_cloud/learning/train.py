"""Training: from a history to a model."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib.metadata import version

import numpy as np
from tqdm import tqdm

from denox_cloud.learning.dosing import fit_dosing
from denox_cloud.learning.forecasting import Trial, fit_forecaster, summarise_errors
from denox_cloud.learning.identify import identify, without_cross_effects
from denox_cloud.learning.inputs import choose_inputs, running
from denox_cloud.learning.predictors import DEFAULT_PREDICTORS
from denox_shared.errors import BadInput
from denox_shared.model import Model, Origin, Target
from denox_shared.readings import Checked, Quality, check_history
from denox_shared.site import Site
from denox_shared.table import History
from denox_simulator.effect import effect_of_doses


@dataclass(frozen=True)
class Training:
    """A model, and what its report needs."""

    model: Model
    checked: Checked
    running_share: float
    trials: dict[str, Trial]
    """For each target, the trial of the forecaster of its reading."""


def train(
    site: Site,
    history: History,
    predictors: Sequence[str] = DEFAULT_PREDICTORS,
    progress: bool = False,
    keep: Model | None = None,
) -> Training:
    """With `keep`, only forecasters are learnt: that model's responses, analyser habits and dose caps stay."""
    if not site.targets:
        raise BadInput('the site file has nothing to predict; give a tag role = "emission"')
    checked = check_history(site, history, keep.habits if keep else None)
    good = checked.keeping(Quality.GOOD)
    is_running = running(site, good)
    candidates = len({"persistence", "ridge", *predictors})
    steps = len(site.targets) * (1 + candidates * (2 if site.setpoints else 1)) + len(site.setpoints)
    with tqdm(total=steps, disable=not progress, leave=False, bar_format="{l_bar}{bar}| {elapsed}") as bar:

        def tick(doing: str) -> None:
            bar.set_description(doing)
            bar.update()

        found = {}
        for tag in site.targets:
            tick(f"{tag}: response")
            kept = keep.targets[tag] if keep else None
            found[tag] = (
                (kept.transform, list(kept.responses)) if kept else identify(site, good, is_running, tag)
            )
        all_responses = without_cross_effects([each for _, responses in found.values() for each in responses])

        targets, trials = {}, {}
        for tag, (transform, _) in found.items():

            def trial(values: np.ndarray, with_doses: bool, tag: str = tag) -> Trial:
                inputs = choose_inputs(site, good, is_running, tag, with_doses)
                return fit_forecaster(
                    site, good, tag, values, inputs, predictors, lambda name: tick(f"{tag}: {name}")
                )

            trials[tag] = trial(good[tag], with_doses=True)
            responses = tuple(each for each in all_responses if each.tag == tag)
            own = transform.forward(good[tag]) - effect_of_doses(site, good, responses)
            # A unit that never dosed still gets a model, with which a step test can be run.
            own = np.where(is_running, own, np.nan) if is_running.mean() > 0.1 else own
            disturbance = trial(own, with_doses=False) if responses else None
            targets[tag] = Target(
                reading=trials[tag].forecaster,
                transform=transform,
                responses=responses,
                disturbance=disturbance and disturbance.forecaster,
                errors=disturbance and summarise_errors(site, disturbance),
            )
        dosing = {}
        for name in site.setpoints:
            tick(f"{name}: initial dose")
            dosing[name] = keep.dosing[name] if keep else fit_dosing(site, good, is_running, name)

    model = Model(
        site=site.name,
        cycle=site.cycle,
        tags={name: (tag.role, tag.unit) for name, tag in site.tags.items()},
        readbacks=dict(zip(site.setpoints, site.readbacks, strict=True)),
        origin=_origin(history),
        habits=dict(checked.habits),
        targets=targets,
        dosing=dosing,
    )
    return Training(model, checked, float(is_running.mean()), trials)


def _origin(history: History) -> Origin:
    return Origin(
        trained_at=datetime.now(UTC),
        denox_version=version("denox"),
        first_row=datetime.fromtimestamp(history.start, UTC),
        last_row=datetime.fromtimestamp(history.times[-1], UTC),
        rows=len(history),
        history_sha256=hashlib.sha256(np.ascontiguousarray(history.values).data).hexdigest(),
    )
