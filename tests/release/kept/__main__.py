"""Makes the dump anew, with real workers on SQLite: python -m tests.release.kept"""

import logging
import os

import django

from tests.release.kept import SETTINGS
from tests.support.project import Project

with Project() as project:
    project.redis.start()
    project.manage("migrate", settings=SETTINGS)
    os.environ.update(project.environment(settings=SETTINGS))
    django.setup()
    # The faults are on purpose.
    logging.disable(logging.ERROR)

    from tests.release.kept import making

    making.leave_jobs(project.redis)
    making.write_dump()
