"""Paired rounds and their statistics."""
