"""A module per format. Each makes a file into a `Part`, which gives blocks."""
