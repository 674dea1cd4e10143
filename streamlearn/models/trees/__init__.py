"""Decision trees, random forests and gradient boosting, from one histogram-based grower."""
