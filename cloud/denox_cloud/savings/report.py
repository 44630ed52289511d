"""The savings study, in words that a manager can act on."""

from collections.abc import Iterator, Sequence

from denox_cloud.reports.amounts import amount_per
from denox_cloud.reports.comparison import add_comparison, score_rows
from denox_cloud.reports.page import Page
from denox_cloud.savings.study import Study
from denox_shared.durations import DAY
from denox_shared.errors import BadInput
from denox_shared.site import Site

YEAR = 365 * DAY
FEWEST_TELLING_DAYS = 7


def yearly_use(site: Site, flow: float) -> tuple[float, str] | None:
    """A year of `flow` and its unit, where the readback's unit is an amount per time, such as L/h."""
    unit = amount_per(site.tags[site.readbacks[0]].unit)
    return (flow * YEAR / unit[1], unit[0]) if unit else None


def check_price(site: Site, price: float | None) -> None:
    if price is not None and not (0 < price < 1e12 and site.setpoints and yearly_use(site, 1)):
        raise BadInput('--price must be above 0, and needs a readback with a unit such as "L/h" or "kg/h"')


def yearly_lines(site: Site, flow: float, shares: Sequence[float], price: float | None) -> Iterator[str]:
    """`shares` of `flow` are saved: the estimate, then the low and the high end."""
    if yearly := yearly_use(site, flow):
        saved, low, high = (_about(share * yearly[0]) for share in shares)
        yield f"A year of such running: {saved} {yearly[1]} saved, from {low} to {high}."
        if price:
            saved, low, high = (_about(share * yearly[0] * price) for share in shares)
            yield f"At {price:g} per {yearly[1]}: {saved} a year, from {low} to {high}."


def _about(amount: float) -> str:
    """Three digits are all that an estimate has."""
    return f"{float(f'{amount:.3g}'):,.0f}"


def summary(site: Site, study: Study, price: float | None) -> list[str]:
    low, high = study.saving_range
    saving, recorded = study.saving(study.scores["denox"]), study.scores["recorded"]
    lines = [f"Estimated reagent saving: {saving:.1%}, from {low:.1%} to {high:.1%} across the gain's range."]
    lines += yearly_lines(site, recorded.reagent, (saving, low, high), price)
    before, after = recorded.compliance, study.scores["denox"].compliance
    if before is not None and after is not None:
        lines.append(
            f"Averages within the limit: {before:.1%} as recorded, and an estimated {after:.1%} with denox."
        )
    return lines


def caveats(study: Study) -> list[str]:
    """Empty where every response is identified."""
    assumptions = [
        f"ASSUMED effect of {each.setpoint} on {each.tag}: {each.evidence}." for each in study.assumed
    ]
    return (
        [*assumptions, "A step test is needed before these figures can be relied on."] if assumptions else []
    )


def savings_report(site: Site, study: Study, price: float | None) -> Page:
    page = Page(f"Savings study: {site.name}")
    page.items(summary(site, study, price))
    if study.assumed:
        page.text(" ".join(caveats(study)), warning=True)
    else:
        page.text("The history shows how reagent moves this plant, so no step test is needed first.")
    days = len(study.traces["denox"].times) * site.cycle / DAY
    length = f"{days:.3g} days" if days >= 2 else f"{24 * days:.3g} hours"
    if days < FEWEST_TELLING_DAYS:
        page.text(f"Only {length} were replayed, which may not stand for a year.", warning=True)
    page.heading(f"The same {length}, run three ways")
    add_comparison(page, site, study.traces, study.scores)
    page.heading("If the gain is not what the model says")
    page.text("These are for the first quarter of the history, or its first two days if that is more.")
    page.table(score_rows(site, {f"denox, {name} gain": score for name, score in study.extremes.items()}))
    page.heading("How this was estimated")
    page.text(
        "This is a replay, not a trial. The model's response to the recorded dose is taken out of the "
        "recorded emissions, and its response to the new dose is put in. The tuned PID is the best of a "
        "wide grid, picked with hindsight for these very days. A model that was trained on the same days "
        "flatters denox a little. A negative saving means that the plant needs more reagent than it used in "
        "order to meet the permit."
    )
    return page
