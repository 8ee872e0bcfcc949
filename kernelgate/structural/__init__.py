"""Structural equivalence: capturing graphs, deciding whether two are one function, and printing one as code."""
