"""Work spread over the machines of a Ray cluster. This machine decides how it is done, so the result is its own."""
