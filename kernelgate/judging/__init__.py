"""The judge's side of one job. Nothing here runs uploaded code or imports torch."""
