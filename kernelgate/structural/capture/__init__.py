"""Turning one call into a `Graph`. Runs inside a sandbox."""
