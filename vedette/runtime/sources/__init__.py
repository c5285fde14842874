"""Files, video and cameras as frames."""
