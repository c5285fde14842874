"""One answer for each object, from all the frames that show it."""
