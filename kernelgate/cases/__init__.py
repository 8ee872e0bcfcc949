"""Choosing and shrinking inputs."""
