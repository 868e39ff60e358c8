import re
import subprocess
import sys

import pytest

from tests.support.project import CHECKOUT

# The run starts its own servers. The fixtures leave the tests out where those aren't installed.
pytestmark = [pytest.mark.usefixtures("redis", "db"), pytest.mark.timeout(300)]


def fault_run(database, *options):
    command = [sys.executable, "-m", "tests.faults", "--database", database, *options]
    with subprocess.Popen(command, cwd=CHECKOUT, stdout=subprocess.PIPE, text=True) as process:
        try:
            output, _ = process.communicate()
        finally:
            # Unlike SIGKILL, this lets it end its workers and servers.
            process.terminate()
    return process.returncode, output


def test_every_transfer_happens_once_under_random_faults(project):
    options = ["--pgbouncer"] if project.database == "postgresql" else []

    status, output = fault_run(project.database, "--faults", "30", *options)

    assert status == 0, output
    injected, landed = re.search(r"^all +(\d+) +(\d+)$", output, re.MULTILINE).groups()
    assert int(injected) == 30
    assert int(landed) >= 20


@pytest.mark.variant
def test_without_fencing_a_thawed_worker_repeats_transfers(project):
    # The run ends soon after the first repeat, so the number of faults is only a ceiling.
    options = ["--without-fencing", "--only", "freeze-past-lease", "--faults", "80"]

    status, output = fault_run(project.database, *options)

    assert status == 1, output
    assert re.search(r"Transfer \d+ happened \d times", output), output
