"""The restoring of a log from an export."""
