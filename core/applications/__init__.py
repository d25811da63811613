"""Applications, their attempts, and what they ask for."""
