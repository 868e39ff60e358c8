"""Steps, cursors and state. Nothing here knows of models, RQ or the admin."""
