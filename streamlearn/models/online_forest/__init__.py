"""A forest of Hoeffding trees, which learns row by row and replaces what has gone stale."""
