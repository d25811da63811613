"""History that other systems recorded, as Clew's events."""
