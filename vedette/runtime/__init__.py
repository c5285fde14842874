"""The cascade and everything that feeds it frames."""
