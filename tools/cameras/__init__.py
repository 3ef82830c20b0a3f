"""Cameras that exist only on loopback, and a measurement of how many a server can follow."""
