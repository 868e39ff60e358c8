"""Jobs that add a bonus to each card of a batch, while the site edits and deletes those cards."""

import asyncio
import time

from django_continuations import ContinuableJob
from django_continuations.models import BatchJob
from tests.testapp.models.bank import BankCard

# More than the site ever adds, so a card's points tell how often each has written.
BONUS = 10_000
DELAY_SECONDS = 0.02


class FaultyCard(Exception):
    pass


def add_bonus(card, step):
    card.points += BONUS
    step.count("credited")
    if card.is_faulty:
        raise FaultyCard


class Crediting:
    resume_wait = 0.1

    @classmethod
    def step_names(cls):
        return ["credit"]


class LoopBonuses(Crediting, ContinuableJob, BatchJob):
    class Meta:
        proxy = True

    def perform(self, batch, size):
        @self.step
        def credit(step):
            cards = BankCard.objects.filter(batch=batch)
            for item in step.batches(cards, size=size) if size else step.iterate(cards):
                with step.atomic():
                    for card in item if size else [item]:
                        if not card.is_faulty:
                            add_bonus(card, step)
                            card.save()
                time.sleep(DELAY_SECONDS * (size or 1))


class ItemBonuses(Crediting, ContinuableJob, BatchJob):
    class Meta:
        proxy = True

    def perform(self, batch, options, is_async=False):
        def credit(card, step):
            # Long enough for the site to write in between.
            time.sleep(DELAY_SECONDS * options.get("parallel", 1))
            add_bonus(card, step)
            if "save" not in options:
                card.save()

        async def acredit(card, step):
            await asyncio.sleep(DELAY_SECONDS * options.get("parallel", 1))
            add_bonus(card, step)

        cards = BankCard.objects.filter(batch=batch)
        function = acredit if is_async else credit
        self.step(function, name="credit", each=cards, skip=(FaultyCard,), **options)
