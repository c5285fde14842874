"""The scout: one small network, distilled from the ensemble, that settles most frames alone."""
