"""Vowpal Wabbit's flags and printed output, translated to and from the one engine."""
