"""What goes into a paper: the results table, and the report that has it with all figures."""
