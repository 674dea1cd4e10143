"""Sources, the cache and the read-ahead pipeline: everything that makes batches."""
