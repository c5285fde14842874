"""`vedette bench`: how fast a bundle runs on this device."""
