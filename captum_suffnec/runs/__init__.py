"""What long runs over a data set share."""
