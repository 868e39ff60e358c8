"""The live site: it edits and deletes the rows that jobs are working on, and notes each write."""

import random
import threading
from contextlib import closing

from django.db import Error, connection
from django.db.models import F

from django_continuations import db
from tests.testapp.models.bank import BankCard, BankNote

PAUSE_SECONDS = 0.03
DELETED_SHARE = 0.05


class Site:
    def __init__(self, seed):
        # Those of the jobs that are running.
        self.batches = []
        self._random = random.Random(f"site {seed}")
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._serve, daemon=True)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *exc_info):
        self._done.set()
        self._thread.join()

    def _serve(self):
        with closing(connection):
            while not self._done.wait(PAUSE_SECONDS):
                try:
                    self._write()
                except Error:
                    connection.close()

    def _write(self):
        ids = list(BankCard.objects.filter(batch__in=self.batches).values_list("pk", flat=True))
        if not ids:
            return
        chosen = BankCard.objects.filter(pk=self._random.choice(ids))
        with db.transaction():
            card = chosen.select_for_update().get()
            deletes = not card.is_faulty and self._random.random() < DELETED_SHARE
            if deletes:
                chosen.delete()
            else:
                chosen.update(points=F("points") + 1)
            kind = "deleted" if deletes else "edited"
            BankNote.objects.create(
                batch=card.batch, kind=kind, card_id=card.pk, points=card.points
            )
