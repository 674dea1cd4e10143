"""Linear models on a cluster (Agarwal, Chapelle, Dudík and Langford 2014)."""
