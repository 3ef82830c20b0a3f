"""From a model to a checked engine in the cache."""
