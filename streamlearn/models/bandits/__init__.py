"""Contextual bandits: a policy that learns from rewards, and estimates of it from a log."""
