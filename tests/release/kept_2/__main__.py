"""Makes the dump anew, with real workers on SQLite: python -m tests.release.kept_2"""

import logging
import os

import django

from tests.release.kept_2 import SETTINGS
from tests.support.project import Project

with Project() as project:
    project.redis.start()
    project.manage("migrate", "kept", settings=SETTINGS)
    project.manage("migrate", "django_continuations", settings=SETTINGS)
    os.environ.update(project.environment(settings=SETTINGS))
    django.setup()
    # The faults are on purpose.
    logging.disable(logging.ERROR)

    from tests.release.kept_2 import dump, making

    making.leave_jobs()
    dump.write()
