"""The geometry of charts. Positions are percentages, so that a chart fits any width while its text keeps its size."""
