"""What is done with a result: verdicts, tables, plots, other priors, exports and files."""
