"""A new user installs the package and follows the README."""

import shutil
import subprocess
import sys
import zipfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.release.new_site import Site, environment, readme_commands, run
from tests.support.browser import open_page
from tests.support.programs import find_program
from tests.support.project import CHECKOUT
from tests.support.servers import HOST, Server
from tests.support.waiting import wait_until

pytestmark = [pytest.mark.installs, pytest.mark.timeout(900)]

ADD_USERS = """
from django.contrib.auth.models import User

User.objects.create_superuser("admin", "ADMIN@example.com", "password")
User.objects.bulk_create(User(username=n, email=f"USER{n}@example.com") for n in range(50))
"""
COUNT_LOWERCASE = """
from django.contrib.auth.models import User

print(sum(user.email.islower() for user in User.objects.all()))
"""


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """A new repository with the checkout's files, so that nothing is built in the checkout."""
    git = find_program("git", install="git")
    copy = tmp_path_factory.mktemp("repository")
    listed = run(git, "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=CHECKOUT)
    for name in listed.split("\0"):
        if (CHECKOUT / name).is_file():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(CHECKOUT / name, copy / name)
    run(git, "init", cwd=copy)
    run(git, "add", ".", cwd=copy)
    run(git, "-c", "user.name=test", "-c", "user.email=", "commit", "-m", "Copy", cwd=copy)
    return copy


@pytest.fixture(scope="module")
def wheel(repository, tmp_path_factory):
    directory = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", repository, cwd=directory)
    (wheel,) = directory.glob("*.whl")
    return wheel


@pytest.fixture
def git_url(repository):
    return f"git+{repository.as_uri()}"


@contextmanager
def serving(site):
    server = Server()
    command = [site.python, "manage.py", "runserver", "--noreload", f"{HOST}:{server.port}"]
    with subprocess.Popen(command, cwd=site.directory, env=environment()) as process:
        try:
            wait_until(server.answers, timeout=60)
            yield f"http://{HOST}:{server.port}"
        finally:
            process.terminate()


def test_the_wheel_holds_the_whole_package_and_nothing_else(wheel, repository):
    with zipfile.ZipFile(wheel) as archive:
        shipped = {Path(name) for name in archive.namelist() if ".dist-info/" not in name}

    package = repository / "django_continuations"
    assert shipped == {
        path.relative_to(repository) for path in package.rglob("*") if path.is_file()
    }
    assert {"migrations", "py.typed", "static", "templates"} <= {path.parts[1] for path in shipped}


@pytest.mark.parametrize("source", ["wheel", "git_url"])
def test_a_new_project_runs_the_first_job_and_shows_it(source, request, project, redis, tmp_path):
    run(sys.executable, "-m", "venv", "venv", cwd=tmp_path)
    python = tmp_path / "venv/bin/python"
    run(python, "-m", "pip", "install", request.getfixturevalue(source), cwd=tmp_path)
    site = Site(tmp_path / "site", project, python=python)

    *preparations, worker = readme_commands()
    for command in preparations:
        site.manage(*command)
    site.shell(ADD_USERS)
    assert worker == ["rqworker"]
    site.manage(*worker, "--burst")

    assert site.shell(COUNT_LOWERCASE) == "51"
    with serving(site) as url, open_page(url) as page:
        statuses = {}
        page.on("response", lambda response: statuses.update({response.url: response.status}))
        page.goto("/admin/django_continuations/batchjob/1/change/")
        page.get_by_label("Username").fill("admin")
        page.get_by_label("Password:").fill("password")
        page.get_by_role("button", name="Log in").click()
        page.wait_for_url("**/batchjob/1/change/")

        assert "Succeeded" in page.inner_text("#content")
        assert any("/static/django_continuations/" in url for url in statuses)
        assert {status for url, status in statuses.items() if "/static/" in url} <= {200, 304}
