"""A module per learner, and the model file."""
