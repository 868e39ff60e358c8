"""A transport for Sentry's SDK that sends nothing anywhere."""

import json

from sentry_sdk.transport import Transport


class FileTransport(Transport):
    """Like the real one, it loses what is not flushed before the process ends."""

    def __init__(self, path):
        super().__init__()
        self.path, self.waiting = path, []

    def capture_envelope(self, envelope):
        if event := envelope.get_event():
            self.waiting.append(event)

    def flush(self, timeout=None, callback=None):
        with open(self.path, "a") as file:
            while self.waiting:
                file.write(json.dumps(self.waiting.pop(0)) + "\n")
