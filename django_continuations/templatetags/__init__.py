"""Template filters for the admin."""
