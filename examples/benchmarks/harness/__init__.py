"""The parts of `compare.py`, whose docstring gives the method."""
