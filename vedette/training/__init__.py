"""Networks, losses and data for `vedette train`. Everything but the rendered signs needs torch."""
