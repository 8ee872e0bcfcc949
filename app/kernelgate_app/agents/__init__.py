"""The ways in for models: an MCP server for coding agents, and `derive`, which drives a model itself."""
