import json


class Database:
    """Runs commands for a kept app, on a database of its own."""

    def __init__(self, app, project, databases, media):
        self.app, self.project = app, project
        self.settings = {**app.SETTINGS, "DATABASES": databases, "MEDIA_ROOT": str(media)}

    def manage(self, *args):
        return self.project.manage(*args, settings=self.settings).stdout

    def call(self, module, function):
        code = f"from {self.app.__name__} import {module}; {module}.{function}()"
        return self.manage("shell", "--verbosity=0", "--command", code)

    def report(self):
        return json.loads(self.call("finishing", "report"))

    def finish(self, workers):
        self.call("finishing", "resume")
        workers.burst(settings=self.settings, timeout=120)
        return self.report()
