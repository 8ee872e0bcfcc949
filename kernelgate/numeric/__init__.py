"""The float64 truth, the allowance for rounding, and the comparison."""
