"""``survey``: a data set's explanations, stored batch by batch, and what they add up to."""
