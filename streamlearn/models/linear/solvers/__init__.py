"""Fits that go to the optimum: L-BFGS, its cross-validated penalties, and Newton's method."""
