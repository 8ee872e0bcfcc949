"""Triton without a GPU. All use of Triton's private API is in this package."""
