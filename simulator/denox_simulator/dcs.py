"""The DCS's side of the handshake: the operator's switch and the watchdog."""

from collections.abc import Mapping

MISSED_BEATS_TO_SHED = 3


class Dcs:
    """The values that an agent reads and writes, and the logic that decides whose setpoint counts."""

    def __init__(self, working: Mapping[str, float]) -> None:
        self.setpoints = dict(working)
        self.enable = False
        self.ready = False
        self.heartbeat = 0.0
        self.sheds = 0
        self._last_beat = self.heartbeat
        self._missed_beats = MISSED_BEATS_TO_SHED

    @property
    def agent_alive(self) -> bool:
        return self.heartbeat != self._last_beat or self._missed_beats == 0

    def operator_enables(self) -> None:
        """An attentive operator, who switches denox on whenever it offers."""
        self.enable = self.enable or (self.ready and self.agent_alive)

    def scan(self) -> bool:
        """Run once a cycle. True while the DCS follows the agent's setpoints."""
        self._missed_beats = self._missed_beats + 1 if self.heartbeat == self._last_beat else 0
        self._last_beat = self.heartbeat
        if self.enable and (not self.ready or self._missed_beats >= MISSED_BEATS_TO_SHED):
            self.enable = False
            self.sheds += 1
        return self.enable
