"""Self-contained HTML pages, and the tables beside them."""
