"""What `task=series` is made of: a table's rows in order of time, their clock, and windows over them."""
