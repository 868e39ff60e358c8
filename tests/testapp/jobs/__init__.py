"""The tests' job types. Every module here is imported at startup, in workers too."""
