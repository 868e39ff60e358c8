"""A project with Sentry's default set-up."""

import os

import sentry_sdk

from tests.operating.sentry_transport import FileTransport
from tests.settings import *  # noqa: F403

sentry_sdk.init(dsn=None, transport=FileTransport(os.environ["TEST_SENTRY_FILE"]))
