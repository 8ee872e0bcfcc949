"""The tape of a reference's ATen operations, and what they cost."""
