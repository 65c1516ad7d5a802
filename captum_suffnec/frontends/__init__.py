"""From users' own data and libraries to the attribution classes."""
