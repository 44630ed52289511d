"""The site file's MQTT keys."""

from denox_shared.site.section import Section


class MqttAddress(Section):
    topic: str


class Mqtt(Section):
    url: str
