"""The ways into kernelgate, and what it stores. Not public API."""
