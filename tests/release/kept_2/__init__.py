"""A database as release 2.0 left it, and the app whose jobs it holds.

Every later release must open ``2.0.jsonl`` and finish its jobs. Once 2.0 is out, neither that
file nor this app's jobs and migrations may change. The jobs work on the models of ``kept``.
"""

from tests.release import kept

SETTINGS = {
    **kept.SETTINGS,
    "INSTALLED_APPS": [*kept.SETTINGS["INSTALLED_APPS"], "tests.release.kept_2"],
}
