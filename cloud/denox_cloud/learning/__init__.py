"""From history to a model file."""
