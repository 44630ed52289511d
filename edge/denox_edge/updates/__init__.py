"""New models from the cloud: checked, run in shadow, swapped in between cycles, and rolled back if worse."""
