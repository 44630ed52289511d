"""The plant link over MQTT."""

from denox_edge.links.mqtt.link import MqttLink

__all__ = ["MqttLink"]
