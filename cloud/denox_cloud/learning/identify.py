"""Decides which responses the history can vouch for, and states an assumption for the rest."""

from dataclasses import dataclass

import numpy as np

from denox_cloud.learning.excitation import held_steps, step_tests, was_run_by_hand
from denox_cloud.learning.inputs import choose_inputs
from denox_cloud.learning.prediction_error import Fit, Lagged, Search
from denox_shared.arrays import Floats, Ints, Mask, age, carry_forward
from denox_shared.durations import MINUTE
from denox_shared.model import Response, Transform
from denox_shared.model.forecaster import scaled_inputs
from denox_shared.model.response import step_response
from denox_shared.model.whole import physical_sign
from denox_shared.site import Site
from denox_shared.table import History

FEWEST_ROWS, MOST_ROWS = 120, 150_000
STRETCHES = 3
PLAUSIBLE_EFFICIENCY = (0.2, 1.4)
"""NOx that the last litre removes, over what the average litre removes."""
SMALLEST_ELASTICITY = 0.1
ASSUMED_EFFICIENCY = (0.3, 0.6, 1.0)
ASSUMED_ELASTICITY = {"emission": (0.5, 2.0, 8.0), "slip": (1.5, 5.0, 15.0)}
ASSUMED_DEAD_TIME, ASSUMED_LAG = 3 * MINUTE, 8 * MINUTE


@dataclass(frozen=True)
class Standard:
    """How much proof a gain needs."""

    relative_error: float
    rival_deviance: float
    """Dynamics that fit within this much of the best must give about the same step response."""


OPEN_LOOP = Standard(relative_error=0.25, rival_deviance=5)
FEEDBACK_ONLY = Standard(relative_error=0.08, rival_deviance=40)


@dataclass(frozen=True)
class Finding:
    """One fit of one tag, with what is wrong with each dose's part of it."""

    fit: Fit
    doubts: list[str | None]
    basis: str


@dataclass(frozen=True)
class Series:
    """One tag and what may move it, at a step of at least half a minute."""

    step: float
    levels: Floats
    doses: Floats
    inputs: Floats
    usable: Mask


def identify(site: Site, history: History, running: Mask, tag: str) -> tuple[Transform, list[Response]]:
    """The response of `tag` to each setpoint. `history` holds good readings only."""
    transform = choose_transform(site, history[tag][running], tag)
    if not site.setpoints:
        return transform, []
    least = np.array([setpoint.least_dose for setpoint in site.setpoints.values()])
    flows = np.maximum(np.column_stack([history[readback] for readback in site.readbacks]), least)
    typical_flows = np.array([_median(flow[running], low) for flow, low in zip(flows.T, least, strict=True)])
    inputs = scaled_inputs(choose_inputs(site, history, running, tag, with_doses=False), history)
    levels = np.where(running, transform.forward(history[tag]), np.nan)
    series = _coarsened(site, levels, np.log(flows / typical_flows), inputs)
    removed = _removed(site, history, running, tag, transform)

    usable, tested = series.usable, step_tests(series.doses) & series.usable
    # A few hours of test do not make up for weeks of feedback in a fit to them all.
    opened = was_run_by_hand(series.doses, usable if tested.sum() > usable.sum() / 3 else usable & ~tested)
    rows = np.flatnonzero(usable)[-MOST_ROWS:]
    after_steps = np.flatnonzero(tested | (usable & (age(held_steps(series.doses)) < 45)))[-MOST_ROWS:]
    whole = _find(site, tag, series, rows, removed, "the whole history", opened)
    stepped = _find(
        site, tag, series, after_steps, removed, "the dose steps in the history", opened or bool(tested.any())
    )
    return transform, [
        _response(
            site,
            tag,
            name,
            index,
            _preferred(whole, stepped, index),
            series,
            removed,
            transform.typical / flow,
        )
        for index, (name, flow) in enumerate(zip(site.setpoints, typical_flows, strict=True))
    ]


def choose_transform(site: Site, readings: Floats, tag: str) -> Transform:
    """A square root lies between a catalyst that removes a fixed amount per litre and one near saturation."""
    median = _median(readings, 0.0)
    if median <= 0 or not physical_sign(site.tags[tag].role):
        scale = max(abs(median), _median(np.abs(readings - median), 0.0)) or 1.0
        return Transform(power=1, typical=scale, offset=scale - median)
    return Transform(
        power=0.0 if site.tags[tag].role == "slip" else 0.5, typical=1.1 * median, offset=0.1 * median
    )


def _median(values: Floats, otherwise: float) -> float:
    valid = values[~np.isnan(values)]
    return float(np.median(valid)) if len(valid) else otherwise


def _removed(site: Site, history: History, running: Mask, tag: str, transform: Transform) -> float | None:
    """What the reactor removes, in the transform's units, where an inlet analyser of like unit shows it."""
    unit = site.tags[tag].unit
    inlets = [name for name in site.with_role("inlet_emission") if site.tags[name].unit == unit]
    if not inlets or site.tags[tag].role != "emission":
        return None
    removed = np.mean([_median((history[name] - history[tag])[running], 0.0) for name in inlets])
    return float(removed / transform.typical) if removed > 0 else None


def _coarsened(site: Site, levels: Floats, doses: Floats, inputs: Floats) -> Series:
    stride = max(1, int(MINUTE / 2 // site.cycle))
    columns = np.column_stack([levels, doses, inputs])[: len(levels) // stride * stride]
    blocks = columns.reshape(-1, stride, columns.shape[1])
    valid = (~np.isnan(blocks)).sum(axis=1)
    means = np.nansum(blocks, axis=1) / np.where(valid, valid, np.nan)
    levels, doses, inputs = means[:, 0], means[:, 1 : 1 + doses.shape[1]], means[:, 1 + doses.shape[1] :]
    known, rows = ~np.isnan(levels), np.arange(len(levels))
    # A short gap lies wholly in the past of every usable row, so bridging it does not look ahead.
    bridged = np.interp(rows, rows[known], levels[known]) if known.any() else np.zeros(len(rows))
    recently = np.convolve(known & ~np.isnan(doses).any(axis=1), np.ones(20))[: len(rows)]
    usable = (
        known
        & (age(~known) > min(4, np.median(age(~known)) - 1))
        & (recently >= min(10, np.median(recently)))
    )
    return Series(
        stride * site.cycle, bridged, np.nan_to_num(carry_forward(doses)), inputs, usable & (recently > 0)
    )


def _find(
    site: Site, tag: str, series: Series, rows: Ints, removed: float | None, basis: str, opened: bool
) -> Finding | None:
    if len(rows) < FEWEST_ROWS:
        return None
    order = int(np.clip(len(rows) // 60, 6, 64))
    lagged = Lagged(series.levels, series.doses, series.inputs, order)
    gram = lagged.gram(rows, np.ones(len(rows)))
    first = Search(lagged, gram).best()
    # Huber weights keep a few bursts from outweighing everything else.
    size = np.abs(lagged.residuals(rows, gram, first))
    weights = np.minimum(1, 2.5 * (np.median(size) + 1e-9) / (size + 1e-12))
    parts = [
        lagged.gram(rows[part], weights[part]) for part in np.array_split(np.arange(len(rows)), STRETCHES)
    ]
    search = Search(lagged, np.sum(parts, axis=0))
    fit = search.best(first)
    stretches = [Search(lagged, part).at(fit.dead_times, fit.lags) for part in parts]
    standard = OPEN_LOOP if opened else FEEDBACK_ONLY
    rivals = search.rivals(fit, standard.rival_deviance)
    doubts = [
        _doubt(site, tag, index, fit, stretches, rivals, removed)
        if fit.errors[index] < standard.relative_error * abs(slope)
        else "the dose never moves enough by itself to show its effect"
        for index, slope in enumerate(fit.slopes)
    ]
    return Finding(fit, doubts, basis)


def _doubt(
    site: Site, tag: str, index: int, fit: Fit, stretches: list[Fit], rivals: list[Fit], removed: float | None
) -> str | None:
    """Why this gain cannot be trusted. A narrow interval alone is no proof, since feedback can bias it."""
    slope, sides = fit.slopes[index], len(fit.slopes)
    if slope * physical_sign(site.tags[tag].role) < 0:
        return "feedback hides the effect: the fit has the wrong physical sign"
    if removed and not PLAUSIBLE_EFFICIENCY[0] / sides <= abs(slope) / removed <= PLAUSIBLE_EFFICIENCY[1]:
        return f"the fitted gain is {abs(slope) / removed:.0%} of what stoichiometry gives"
    if site.tags[tag].role == "emission" and abs(slope) < SMALLEST_ELASTICITY / sides:
        return "the fitted gain is too weak for a working reagent"
    ratios = np.array([(each.slopes[index] / slope, each.errors[index] / abs(slope)) for each in stretches])
    agrees = (ratios[:, 0] > 0.5) & (ratios[:, 0] < 2)
    contradicts = (ratios[:, 0] + 2 * ratios[:, 1] < 0.5) | (ratios[:, 0] - 2 * ratios[:, 1] > 2)
    if agrees.sum() < 2 or contradicts.any():
        return "the gain differs between stretches of the history"
    times = fit.dead_times[index] + 1 + fit.lags[index] * np.array([0.3, 1, 3])
    curve = slope * step_response(times, fit.dead_times[index], fit.lags[index])
    for rival in rivals:
        ratio = rival.slopes[index] * step_response(times, rival.dead_times[index], rival.lags[index]) / curve
        if not np.all((ratio > 0.4) & (ratio < 2.5)):
            return "quite different dead times and lags fit the history equally well"
    return None


def _preferred(whole: Finding | None, stepped: Finding | None, index: int) -> Finding | None:
    """Steps are free of feedback, so they overrule the whole history unless the two agree."""
    if not whole or not stepped or stepped.doubts[index]:
        return whole
    apart = abs(whole.fit.slopes[index] - stepped.fit.slopes[index])
    return stepped if whole.doubts[index] or apart > 2 * stepped.fit.errors[index] else whole


def _response(
    site: Site,
    tag: str,
    setpoint: str,
    index: int,
    finding: Finding | None,
    series: Series,
    removed: float | None,
    gain_per_slope: float,
) -> Response:
    names = {"setpoint": setpoint, "tag": tag, "gain_per_slope": gain_per_slope}
    doubt = finding.doubts[index] if finding else "there are too few good readings with reagent flowing"
    if finding and not doubt:
        fit = finding.fit
        slope = float(fit.slopes[index])
        # The standard error takes the model's form for granted, so the range allows for a quarter more.
        spread = 1.25 + 2 * fit.errors[index] / abs(slope)
        return Response(
            **names,
            identified=True,
            evidence=f"fitted to {finding.basis}, and holds in separate stretches",
            slope=slope,
            slope_range=(slope / spread, slope * spread),
            dead_time_s=fit.dead_times[index] * series.step,
            lag_s=fit.lags[index] * series.step,
        )
    role = site.tags[tag].role
    sizes: tuple[float, ...] = (0.0, 0.0, 0.0)
    assumption = "no effect is assumed"
    if removed:
        sizes = tuple(removed * share for share in ASSUMED_EFFICIENCY)
        weakest, _, strongest = ASSUMED_EFFICIENCY
        assumption = (
            f"the last litre is assumed to remove {weakest:.0%} to {strongest:.0%}"
            " of what the average one does"
        )
    elif role in ASSUMED_ELASTICITY:
        sizes = ASSUMED_ELASTICITY[role]
        assumption = f"1 % more reagent is assumed to move it by {sizes[0]:g} to {sizes[2]:g} %"
    weak, middle, strong = (physical_sign(role) * size / len(site.setpoints) for size in sizes)
    return Response(
        **names,
        identified=False,
        evidence=f"{doubt}; {assumption}",
        slope=middle,
        slope_range=(weak, strong),
        dead_time_s=ASSUMED_DEAD_TIME,
        lag_s=ASSUMED_LAG,
    )


def without_cross_effects(responses: list[Response]) -> list[Response]:
    """Where a setpoint and a tag are each accounted for, an unidentified effect between them is none."""
    setpoints = {each.setpoint for each in responses if each.identified and each.slope < 0}
    tags = {each.tag for each in responses if each.identified}
    none = {"slope": 0.0, "slope_range": (0.0, 0.0), "evidence": "no effect was found, and none is assumed"}
    return [
        each.model_copy(update=none)
        if not each.identified and each.setpoint in setpoints and each.tag in tags
        else each
        for each in responses
    ]
