"""Reads Darknet models the way AlexeyAB/darknet does."""
