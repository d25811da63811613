"""Who gets room next, where, and why the others wait."""
