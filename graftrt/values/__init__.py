"""Read dates, strings of digits, the names of rows, and findings that may be denied."""
