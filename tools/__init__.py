"""Tools for developing Clew, which are not installed: the demo, code generators, and real services for tests.

Each module's docstring says how to run it. `demo.py` is a tour of the product.
"""
