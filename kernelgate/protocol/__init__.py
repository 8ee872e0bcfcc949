"""What the judge and its sandboxes say to each other: requests, replies and handles to tensors."""
