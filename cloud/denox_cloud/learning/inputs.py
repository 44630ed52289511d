"""Which rows and which tags a model learns from."""

from collections.abc import Sequence

import numpy as np

from denox_shared.arrays import Floats, Mask, carry_forward
from denox_shared.durations import MINUTE
from denox_shared.model import Channel
from denox_shared.site import Site
from denox_shared.table import History

MOST_INPUTS = 12
LEAST_VALID_SHARE = 0.7


def running(site: Site, history: History) -> Mask:
    """Rows in which gas and some reagent flow. A bad reading is no sign of a stop."""
    stopped = np.zeros(len(history), dtype=bool)
    for tag in site.with_role("flue_flow"):
        flow = carry_forward(history[tag])
        if not np.isnan(flow).all():
            stopped |= flow < 0.2 * np.nanquantile(flow, 0.9)
    off = [carry_forward(history[s.readback]) < s.least_dose for s in site.setpoints.values()]
    return ~(stopped | np.all(off, axis=0)) if off else ~stopped


def channel(site: Site, tag: str, values: Floats) -> Channel | None:
    """None for a tag that is mostly bad or never changes."""
    valid = values[~np.isnan(values)]
    if len(valid) < max(2, LEAST_VALID_SHARE * len(values)):
        return None
    low, high = np.quantile(valid, [0.0005, 0.9995]).tolist()
    if high - low <= 1e-9 * abs(high):
        return None
    log = low > 0 and site.tags[tag].role in ("flue_flow", "inlet_emission", "reagent")
    levels = np.log(np.clip(valid, low, high)) if log else np.clip(valid, low, high)
    return Channel(tag=tag, log=log, centre=levels.mean(), spread=levels.std(), low=low, high=high)


def choose_inputs(
    site: Site, history: History, rows: Mask, target: str, with_doses: bool
) -> tuple[Channel, ...]:
    """The tags whose changes say most about the target's. Without doses, none that a dose moves is taken."""
    unfit = {target, *(tag.invalid_when for tag in site.tags.values())}
    if not with_doses:
        unfit |= {*site.targets, *site.readbacks, *site.with_role("reagent")}
        unfit |= {site.tags[tag].compare_with for tag in site.targets}
    candidates = [channel(site, tag, history[tag][rows]) for tag in site.tags if tag not in unfit]
    span = min(site.cycles(5 * MINUTE), max(1, len(history) // 20))

    def changes(tag: str) -> Floats:
        values = np.where(rows, history[tag], np.nan)
        return np.nan_to_num(values[span:] - values[:-span])

    target_changes, dose_changes = changes(target), [changes(tag) for tag in site.readbacks]
    ranked = []
    for candidate in filter(None, candidates):
        moved, role = changes(candidate.tag), site.tags[candidate.tag].role
        # A valve's position is the dose under another name, and would take the credit for its effect.
        if not with_doses and role == "process" and _likeness(moved, dose_changes) > 0.85:
            continue
        relevance = max(_likeness(moved, [target_changes]), _likeness(moved[:-span], [target_changes[span:]]))
        ranked.append((relevance + (role in ("flue_flow", "inlet_emission", "reagent")), candidate))
    return tuple(candidate for _, candidate in sorted(ranked, key=lambda pair: -pair[0])[:MOST_INPUTS])


def _likeness(series: Floats, others: Sequence[Floats]) -> float:
    """The largest absolute correlation with any of `others`, for series whose mean is about zero."""
    norm = np.linalg.norm
    return max(
        (float(abs(series @ other) / (norm(series) * norm(other) or 1)) for other in others), default=0.0
    )
