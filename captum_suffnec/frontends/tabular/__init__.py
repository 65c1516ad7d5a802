"""From a model of a table, its rows and a background to explanations."""
