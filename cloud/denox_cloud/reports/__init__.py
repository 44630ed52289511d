"""HTML reports: one file each, which opens with no network."""
