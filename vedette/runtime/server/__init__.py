"""`vedette serve`."""
