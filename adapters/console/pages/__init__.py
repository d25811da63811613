"""One module for each page: the queries that it asks, and what it works out from their answers."""
