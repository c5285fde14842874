"""From PyTorch modules and users' files to a bundle's graphs."""
