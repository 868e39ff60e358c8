"""The seeded fault run: real workers move money while things break around them."""
