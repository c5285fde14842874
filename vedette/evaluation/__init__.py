"""Open-set metrics of a bundle on labelled frames, and the report that draws them."""
