"""Everything that runs away from the valve."""
