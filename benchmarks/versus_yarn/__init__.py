"""Clew beside a real Hadoop ResourceManager, in one run and under one load."""
