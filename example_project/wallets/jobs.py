from typing import Any

from django_continuations import ContinuableJob
from django_continuations.models import BatchJob


class FillCents(ContinuableJob, BatchJob):
    """Copy each wallet's credit into cents. The migrations start this job."""

    class Meta:
        proxy = True

    def perform(self) -> None:
        # Not imported: under migrate, this is the model that still has both columns.
        wallets = self.apps.get_model("wallets", "Wallet").objects

        @self.step(each=wallets.filter(cents__isnull=True), save=["cents"])
        def fill(wallet: Any) -> None:
            wallet.cents = int(wallet.credit * 100)
