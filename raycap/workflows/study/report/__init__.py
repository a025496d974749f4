"""A study's report.html."""
