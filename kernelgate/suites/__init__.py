"""Suites: a folder of problems, a folder of kernels for them, and the score of the one against the other."""
