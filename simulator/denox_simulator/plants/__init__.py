"""The simulated plants. They share no equation with the controller."""

from denox_simulator.plants.kinds import DOSING_KINDS, KINDS, make_plant
from denox_simulator.plants.plant import Plant

__all__ = ["DOSING_KINDS", "KINDS", "Plant", "make_plant"]
