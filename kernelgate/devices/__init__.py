"""Where tensors live and code runs. Nothing else asks torch which device that is."""
