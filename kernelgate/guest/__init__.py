"""What runs inside a sandbox. The judge reaches it only through `protocol`."""
