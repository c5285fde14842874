"""From a bundle's FP32 graphs to those that engines are built from."""
