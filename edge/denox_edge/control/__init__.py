"""The control core: deterministic, with no I/O and no clock of its own."""
