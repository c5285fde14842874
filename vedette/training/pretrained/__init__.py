"""Bundles on a pretrained backbone: one frozen trunk, a distance, and light heads as the members."""
