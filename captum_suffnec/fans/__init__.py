"""The probability of necessity and sufficiency (Chen et al.), on the same game as the masks."""
