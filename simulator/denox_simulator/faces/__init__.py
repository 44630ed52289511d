"""Serving a rig over the protocols that a plant speaks."""
