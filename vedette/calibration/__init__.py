"""Thresholds, INT8 ranges and open-set metrics."""
