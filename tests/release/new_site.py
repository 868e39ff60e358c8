"""A new Django project outside the checkout, set up by the README alone."""

import os
import re
import subprocess

from tests.support.project import CHECKOUT


def readme_file(name):
    """Return the README's code block that begins with a comment naming the file."""
    readme = (CHECKOUT / "README.md").read_text(encoding="utf-8")
    (block,) = re.findall(rf"```python\n(# {re.escape(name)}\n.*?)```", readme, re.DOTALL)
    return block


def readme_commands():
    """Return the arguments of each `manage.py` command in the README."""
    readme = (CHECKOUT / "README.md").read_text(encoding="utf-8")
    return [line.split() for line in re.findall(r"^\$ python manage\.py ([^#\n]+)", readme, re.M)]


def environment():
    """Leave out whatever would lead a program back to the checkout or to the tests' settings."""
    leads = {"DJANGO_SETTINGS_MODULE", "PYTHONPATH"}
    return {name: value for name, value in os.environ.items() if name not in leads}


def run(*command, cwd):
    result = subprocess.run(
        command, cwd=cwd, env=environment(), capture_output=True, text=True, timeout=500
    )
    assert result.returncode == 0, f"{command} failed:\n{result.stdout}{result.stderr}"
    return result.stdout


class Site:
    """`startproject`, with the README's settings, and its first job in the app `shop`."""

    def __init__(self, directory, project, *, python=None):
        """`python` is another environment's interpreter, to use in place of the tests' own."""
        self.directory = directory
        self.project = project
        self.python = python
        directory.mkdir()
        self._run("-m", "django", "startproject", "mysite", ".")
        self.manage("startapp", "shop")
        self.append("mysite/settings.py", 'INSTALLED_APPS += ["shop"]')
        self.append("mysite/settings.py", readme_file("settings.py"))
        self.append("mysite/settings.py", f'RQ_QUEUES["default"]["PORT"] = {project.redis.port}')
        self.append("shop/jobs.py", readme_file("shop/jobs.py"))

    def append(self, name, code):
        with (self.directory / name).open("a", encoding="utf-8") as file:
            print(code, file=file)

    def manage(self, *args):
        return self._run("manage.py", *args)

    def shell(self, code):
        return self.manage("shell", "--verbosity=0", "--command", code).strip()

    def _run(self, *args):
        if self.python:
            return run(self.python, *args, cwd=self.directory)
        return self.project.run_python(*args, cwd=self.directory, env=environment())
