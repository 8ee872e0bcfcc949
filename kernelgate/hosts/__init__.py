"""What runs inside a sandbox, next to uploaded code. The judge imports only `messages`."""
