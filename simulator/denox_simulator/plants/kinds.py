"""The kinds of plant. Draw 0 of each is the reference plant; other draws vary its build at random."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from denox_shared.arrays import Floats, carry_forward
from denox_simulator.plants.plant import Analyser, Plant, Valve
from denox_simulator.plants.reactors import Gas, Reactor, Scr, Sncr
from denox_simulator.plants.weather import MINUTES_A_DAY, Weather, delayed, lagged


@dataclass
class Build:
    """The fixed facts of one draw."""

    random: np.random.Generator | None

    def about(self, typical: float, spread: float) -> float:
        """`typical`, times or divided by at most `spread`."""
        return typical * spread ** self.random.uniform(-1, 1) if self.random else typical

    def one_of(self, typical: int, *others: int) -> int:
        return int(self.random.choice([typical, *others])) if self.random else typical


@dataclass
class Design:
    """What sets a kind apart."""

    gas: Gas
    reactor: Reactor
    tags: dict[str, tuple[dict[str, Any], Floats]]
    """Each process tag's keys in the site file, and its readings."""
    limit: float
    dose_unit: str
    dose_range: tuple[float, float]
    max_move: float
    sides: tuple[str, ...] = ("",)
    molar_load: Floats | None = None
    """The DCS's feedforward signal, where it is better than the recorded flue flow."""


def _scr(build: Build, inlet: float, dose: float, lag: float, feed: Floats) -> Scr:
    """A catalyst that needs about `dose` and answers in about `lag` minutes, near an outlet of 45 mg/Nm3."""
    units = float(np.log(inlet / 40))
    slip = inlet * build.about(0.008, 1.5)
    storage = build.about(lag, 1.7) * (45 * units + 4 * slip)
    return Scr(dose / (inlet - 40), units, 350, storage, slip, feed)


def _glass(build: Build, weather: Weather) -> Design:
    """A regenerative furnace: firing reverses every 20 minutes or so, and nothing measures inlet NOx."""
    rough, period = build.about(1, 1.4), build.one_of(20, 18, 24, 30)
    side = weather.every(2 * period, period)
    reversing = np.r_[False, side[1:] != side[:-1]]
    reversal = 3 * lagged(reversing * (1 + weather.noise(0.2)), 2.5)
    air, pull = weather.drift(1, 90), weather.drift(1, 600)
    unmeasured = weather.drift(0.045, 240) + weather.drift(0.014, 10) + weather.bursts(0.04, 4, 10)
    inlet = build.about(700, 1.25)
    gas = Gas(
        inlet
        * np.exp(rough * (0.03 * air + unmeasured - 0.16 * reversal + 0.025 * (lagged(side * 1.0, 2) - 0.5))),
        1 + 0.03 * pull + 0.012 * air + 0.05 * reversal + weather.drift(0.006, 15),
        350 + 4 * pull + weather.drift(5, 300) - 4 * lagged(reversal, 5),
        np.ones(weather.minutes),
    )
    uneven = build.about(0.03, 1.5)
    tags = {
        "flue_flow": ({"role": "flue_flow", "unit": "Nm3/h"}, 95000 * gas.flow * (1 + weather.noise(0.008))),
        "flue_temp": ({"unit": "degC"}, gas.temperature + weather.noise(0.4)),
        "o2": ({"unit": "%"}, 9 + 0.4 * air + 1.5 * reversal + weather.noise(0.1)),
        "pressure": ({"unit": "Pa"}, -1200 * gas.flow**2 + weather.noise(25)),
        "humidity": ({"unit": "%"}, 10 + weather.drift(1, 900) + weather.noise(0.1)),
        "reversal": ({"role": "status"}, reversing * 1.0),
    }
    reactor = _scr(build, inlet, 570, 12, np.array([[1 - uneven, 1, 1 + uneven]]))
    return Design(gas, reactor, tags, 50, "L/h", (56, 1000), 40)


def _coal(build: Build, weather: Weather, sides: tuple[str, ...] = ("",)) -> Design:
    """A dispatched boiler: NOx rises at low load and on ramps, and the inlet analyser is late too."""
    rough = build.about(1, 1.4)
    load = lagged(weather.ramps(0.55, 1, build.about(150, 1.5), build.about(0.008, 1.3)), 3)
    ramp = lagged(np.abs(np.gradient(load)), 4) / 0.008
    air = weather.drift(1, 40)
    unmeasured = weather.drift(0.05, 300) + weather.drift(0.018, 8) + weather.bursts(0.09, 5, 10)
    inlet = build.about(350, 1.25)
    gas = Gas(
        inlet * np.exp(0.45 * (0.8 - load) + rough * (0.035 * air + 0.06 * ramp + unmeasured)),
        (0.2 + load) * (1 + 0.01 * air + weather.drift(0.01, 60)),
        350 + 80 * (lagged(load, 20) - 0.8) + weather.drift(2, 400),
        np.ones(weather.minutes),
    )
    purging = weather.every(build.one_of(240, 120, 480), 5)
    purging[0] = False
    # One probe in an uneven duct: its error drifts.
    probe = delayed(lagged(gas.inlet, 0.8), build.one_of(2, 1, 3)) * (1 + weather.drift(0.015, 120))
    inlet_keys = {"role": "inlet_emission", "unit": "mg/Nm3", "invalid_when": "inlet_purge"}
    tags = {
        "load": ({"unit": "MW"}, 600 * load + weather.noise(1)),
        "coal": ({"unit": "t/h"}, 250 * (load + 3 * np.gradient(load)) * (1 + weather.drift(0.015, 500))),
        "inlet_nox": (
            inlet_keys,
            carry_forward(np.where(purging, np.nan, probe * (1 + weather.noise(0.008)))),
        ),
        "inlet_purge": ({"role": "status"}, purging * 1.0),
        "flue_flow": ({"role": "flue_flow", "unit": "kNm3/h"}, 1700 * gas.flow * (1 + weather.noise(0.008))),
        "flue_temp": ({"unit": "degC"}, gas.temperature + weather.noise(0.3)),
        "o2": ({"unit": "%"}, 3.8 + 5 * (0.8 - load) + 0.3 * air + 0.4 * ramp + weather.noise(0.07)),
    }
    uneven = build.about(0.05, 1.5)
    lanes = np.array([[1 - uneven, 1, 1 + uneven]])
    feed = lanes if len(sides) == 1 else np.kron(np.diag([1.9, 2.1]), lanes)
    dose_range = (40 / len(sides), 400 / len(sides))
    reactor = _scr(build, inlet, 200, 8, feed)
    # The DCS doses from signals cleaner than those it records. Its moves then cancel upsets that the
    # history does not show, which hides the gain.
    return Design(gas, reactor, tags, 50, "kg/h", dose_range, 12 / len(sides), sides, gas.flow * probe)


def _sludge(build: Build, weather: Weather) -> Design:
    """A fluidised bed fed in lumps, whose freeboard wanders in and out of the reaction's window."""
    rough = build.about(1, 1.4)
    feed, air = lagged(weather.ramps(0.85, 1.12, 240, 0.02), 4), weather.drift(1, 25)
    lumps = weather.bursts(0.14, 14, 6)
    unmeasured = weather.drift(0.09, 300) + weather.drift(0.035, 8)
    gas = Gas(
        build.about(310, 1.12) * np.exp(0.5 * (feed - 1) + rough * (0.05 * air + lumps + unmeasured)),
        feed * (1 + 0.02 * air),
        905 + 90 * (lagged(feed, 15) - 1) + weather.drift(14, 120) + 40 * lagged(lumps, 5),
        np.ones(weather.minutes),
    )
    tags = {
        "sludge_feed": ({"unit": "t/h"}, 8 * feed * (1 + weather.noise(0.02))),
        "flue_flow": ({"role": "flue_flow", "unit": "Nm3/h"}, 32000 * gas.flow * (1 + weather.noise(0.015))),
        "freeboard_temp": ({"unit": "degC"}, lagged(gas.temperature, 1.5) + weather.noise(1.5)),
        "bed_temp": ({"unit": "degC"}, lagged(gas.temperature, 12) - 90 + weather.drift(5, 200)),
        "o2": ({"unit": "%"}, 7 + 0.6 * air - 1.5 * lumps + weather.noise(0.15)),
    }
    reactor = Sncr(0.13, 0.84, build.about(1.15, 1.2), 925, build.about(150, 1.15), build.about(1.5, 1.6))
    return Design(gas, reactor, tags, 150, "L/h", (5, 160), 8)


def _cement(build: Build, weather: Weather) -> Design:
    """A precalciner kiln, whose burning zone makes NOx in slow swings and sudden flushes."""
    rough = build.about(1, 1.4)
    feed, flame = lagged(weather.ramps(0.92, 1.06, 480, 0.005), 8), weather.drift(1, 70)
    unmeasured = weather.drift(0.08, 360) + weather.drift(0.03, 12) + weather.bursts(0.13, 5, 15)
    air = weather.drift(1, 20)
    gas = Gas(
        build.about(760, 1.12) * np.exp(rough * (0.07 * delayed(flame, 4) + 0.03 * air + unmeasured)),
        feed * (1 + 0.015 * air),
        895 + weather.drift(13, 45) + 4 * flame,
        np.ones(weather.minutes),
    )
    tags = {
        "kiln_feed": ({"unit": "t/h"}, 380 * feed * (1 + weather.noise(0.005))),
        "kiln_current": ({"unit": "A"}, 720 + 40 * flame + weather.drift(20, 30) + weather.noise(10)),
        "flue_flow": ({"role": "flue_flow", "unit": "kNm3/h"}, 330 * gas.flow * (1 + weather.noise(0.012))),
        "calciner_temp": ({"unit": "degC"}, lagged(gas.temperature, 1.5) + weather.noise(1.5)),
        "o2": ({"unit": "%"}, 3 + 0.4 * air + weather.noise(0.12)),
    }
    reactor = Sncr(0.7, 0.86, build.about(1.1, 1.2), 920, build.about(160, 1.15), build.about(2.5, 1.6))
    return Design(gas, reactor, tags, 320, "L/h", (80, 2000), 80)


_DESIGNS: dict[str, Callable[[Build, Weather], Design]] = {
    "glass": _glass,
    "coal": _coal,
    "sludge": _sludge,
    "cement": _cement,
    "coal-two-sided": lambda build, weather: _coal(build, weather, ("_a", "_b")),
}
KINDS = tuple(_DESIGNS)
DOSING_KINDS = KINDS[:4]


def make_plant(kind: str, days: float, seed: int = 0, draw: int = 0) -> Plant:
    """Plant `draw` of a kind, in the weather that `seed` picks."""
    number = KINDS.index(kind)
    build = Build(np.random.default_rng([number, draw]) if draw else None)
    weather = Weather(np.random.default_rng([number, draw, seed, 1]), max(2, round(days * MINUTES_A_DAY)))
    design = _DESIGNS[kind](build, weather)
    purging = weather.every(build.one_of(127, 60, 120, 245, 480), build.one_of(4, 3, 5, 6))
    analyser = Analyser(
        build.one_of(3, 2, 4), build.about(0.8, 1.4), weather.noise(build.about(0.02, 1.6)), purging
    )
    meter = build.about(0.005, 2)
    meter_noise = np.column_stack([weather.noise(meter) for _ in design.sides])
    valve = Valve(build.about(0.6, 1.5), build.about(0.002, 2), meter_noise)

    measured = {name: readings for name, (_, readings) in design.tags.items()} | {"nox_purge": purging * 1.0}
    molar_load = measured["flue_flow"] if design.molar_load is None else design.molar_load
    dose, elasticity = _operating_point(design)
    return Plant(
        _site_table(kind, design),
        design.gas,
        design.reactor,
        analyser,
        valve,
        measured,
        molar_load / np.median(molar_load),
        dose,
        elasticity,
        0.78 if isinstance(design.reactor, Scr) else 0.87,
        seed,
    )


def _operating_point(design: Design) -> tuple[float, float]:
    """The dose that holds 90 % of the limit in median gas, and the elasticity there."""
    gas = Gas(*(np.median(series, keepdims=True) for series in vars(design.gas).values()))
    doses = np.geomspace(*design.dose_range, 1000)
    state = design.reactor.settle(gas, 0, np.outer(doses, np.ones(len(design.sides))))
    nox, _ = design.reactor.outlet(gas, 0, state)
    at = np.argmin(np.abs(nox - 0.9 * design.limit))
    return float(doses[at]), float(-np.gradient(np.log(nox), np.log(doses))[at])


def _site_table(kind: str, design: Design) -> dict[str, Any]:
    nox = {"role": "emission", "unit": "mg/Nm3", "range": [0, 6 * design.limit], "invalid_when": "nox_purge"}
    flows = {f"ammonia_flow{side}": {"role": "reagent", "unit": design.dose_unit} for side in design.sides}
    moves = {"range": list(design.dose_range), "max_move": design.max_move}
    return {
        "name": kind,
        "timezone": "UTC",
        "cycle": "60s",
        "mode": "closed-loop",
        "tags": {"nox": nox, "nox_purge": {"role": "status"}}
        | flows
        | {name: keys for name, (keys, _) in design.tags.items()},
        "limits": [{"tag": "nox", "max": design.limit, "average": "1h", "share": 0.995}],
        "setpoints": {f"ammonia{side}": {"readback": f"ammonia_flow{side}"} | moves for side in design.sides},
    }
