"""A model's one graph, and the rewrites that suit it to a backend or a file."""
