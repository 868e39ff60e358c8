"""A database as release 1.0 left it, and the app whose jobs it holds.

Every later release must open ``1.0.jsonl`` and finish its jobs. Once 1.0 is out, neither that
file nor this app's jobs and models may change: a new release adds a dump of its own.
"""

SETTINGS = {
    "INSTALLED_APPS": ["django_rq", "django_continuations", "tests.release.kept"],
    "ROOT_URLCONF": None,
}
