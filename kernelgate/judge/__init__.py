"""Judging one submission. It runs no uploaded code, and imports no torch."""
