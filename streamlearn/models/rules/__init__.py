"""Exact frequent itemsets and association rules."""
