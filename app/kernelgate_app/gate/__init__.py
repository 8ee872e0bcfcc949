"""A repository's checks: which of them a change affects, and what their reports mean. No server is needed."""
