"""Files of rows as sources."""
