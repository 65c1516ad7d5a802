"""The game between a set of features and a model, and what is measured on it."""
