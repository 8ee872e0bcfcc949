"""Observers of what a submission launches: Triton, and torch.compile."""
