"""From a bundle to engines that have been checked on this device."""
