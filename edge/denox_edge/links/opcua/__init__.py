"""OPC UA as PLCs speak it."""

from denox_edge.links.opcua.link import OpcUaLink

__all__ = ["OpcUaLink"]
