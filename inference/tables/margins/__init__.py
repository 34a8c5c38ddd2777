"""The posterior of the population count of any margin of a table."""
