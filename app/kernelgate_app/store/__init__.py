"""Tables, and the functions that read and write them. Each takes a session and leaves the commit to its caller."""
