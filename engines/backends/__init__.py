"""What runs a network. Each backend has a `Runner`."""
