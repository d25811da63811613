"""Application masters: programs that ask for containers and launch them."""
