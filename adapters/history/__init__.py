"""Reading the log: replay, the past, and the caches that make both quick."""
