"""Devices and Triton."""
