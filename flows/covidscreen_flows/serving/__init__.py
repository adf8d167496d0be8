"""`covidscreen serve`: scheduled scans and on-demand jobs on one machine."""
