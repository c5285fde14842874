"""What watches a server: counts, drift, metrics, the live page and saved rejects."""
