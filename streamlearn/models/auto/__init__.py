"""The default model: a linear one, mixed with boosted trees where they help."""
