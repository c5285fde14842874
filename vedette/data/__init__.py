"""Data sets, their groups and splits, made confusers, and the rendered signs."""
