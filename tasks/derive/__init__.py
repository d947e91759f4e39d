"""Pure functions from tables to tables. Each takes the rows of many runs at once."""
