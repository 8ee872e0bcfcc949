"""The fork server, the confinement of its children, and the channel to them."""
