"""Moving history out of a log and into a new one."""
