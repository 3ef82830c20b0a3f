"""The five layers, each with its kernel beside it."""
