"""Measures a model's accuracy and a server's speed."""
