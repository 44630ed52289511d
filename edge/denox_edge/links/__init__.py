"""Connections to the plant. Each protocol implements `link.Link`."""
