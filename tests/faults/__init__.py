"""What goes wrong in practice, and what must happen then.

A test's name starts with the numbers of the situations that it covers: f01 to f79 were tried on
Vowpal Wabbit, p01 to p11 on scikit-learn and river, and r01 to r27 come from their bug reports.
`pytest tests/faults` counts the safe ones, and `-k f36` picks the tests of one.
"""
