"""Operators that the dynamo exporter lacks, or exports for the example's sizes alone. `table` installs them."""
