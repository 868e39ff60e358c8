"""The edge towards RQ: messages, the work they start, the sweep and the worker class."""
