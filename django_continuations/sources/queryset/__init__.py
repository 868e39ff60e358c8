"""A QuerySet as a source."""
