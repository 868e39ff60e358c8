"""A new Django project outside the checkout, set up by the README alone."""

import os
import re
import subprocess
import sys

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


def environment(python=None):
    """Leave out the tests' settings, and the checkout unless `python` is the tests' own."""
    leads = {"DJANGO_SETTINGS_MODULE", "PYTHONPATH"}
    variables = {name: value for name, value in os.environ.items() if name not in leads}
    return variables | ({"PYTHONPATH": str(CHECKOUT)} if python == sys.executable else {})


def run(*command, cwd):
    result = subprocess.run(
        command, cwd=cwd, env=environment(command[0]), capture_output=True, text=True, timeout=500
    )
    assert result.returncode == 0, f"{command} failed:\n{result.stdout}{result.stderr}"
    return result.stdout


class Site:
    """`startproject`, with the README's settings, and its first job in the app `shop`."""

    def __init__(self, directory, *, redis_port, python=sys.executable):
        self.directory = directory
        self.command = [python, "manage.py"]
        directory.mkdir()
        run(python, "-m", "django", "startproject", "mysite", ".", cwd=directory)
        self.manage("startapp", "shop")
        self.append("mysite/settings.py", 'INSTALLED_APPS += ["shop"]')
        self.append("mysite/settings.py", readme_file("settings.py"))
        self.append("mysite/settings.py", f'RQ_QUEUES["default"]["PORT"] = {redis_port}')
        self.append("shop/jobs.py", readme_file("shop/jobs.py"))

    def append(self, name, code):
        with (self.directory / name).open("a", encoding="utf-8") as file:
            print(code, file=file)

    def manage(self, *args):
        return run(*self.command, *args, cwd=self.directory)

    def shell(self, code):
        return self.manage("shell", "--verbosity=0", "--command", code).strip()
