"""The parts of the in-painting reference."""
