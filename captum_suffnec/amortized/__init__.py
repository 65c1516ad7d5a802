"""A network that learns to propose sets, and its training."""
