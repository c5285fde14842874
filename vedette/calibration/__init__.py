"""Thresholds, INT8 ranges and the early-exit rule: measure, fit, save."""
