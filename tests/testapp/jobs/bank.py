"""Jobs that move money, one for each way to write a step. None of their work is idempotent."""

import multiprocessing
import time
from functools import partial

from django.db.models import F

from django_continuations import ContinuableJob
from django_continuations.models import BatchJob
from tests.testapp.models.bank import BankAccount, BankPosting, BankTransfer

# After each transfer, as if to tell another system of it.
DELAY_SECONDS = 0.04
WAIT_SECONDS = 0.3


class Banking:
    resume_wait = 0.1

    def perform(self, batch):
        self.transfers = BankTransfer.objects.filter(batch=batch).order_by("pk")
        self.count_all()
        self.move_all()
        self.step("close")

    @classmethod
    def step_names(cls):
        return ["count", "move", "close"]

    def count_all(self):
        self.step("count")

    def count(self, step):
        """With no ``step.atomic()``, only the state is exact."""
        for _ in step.iterate(self.transfers):
            self.add("counted", 1)
            time.sleep(DELAY_SECONDS / 10)

    def move_all(self):
        self.step("move")

    def move(self, step):
        for transfer in step.iterate(self.transfers):
            self.commit(step, transfer)

    def close(self):
        self.add("closed", 1)

    def commit(self, step, transfer, **cursor):
        with step.atomic(**cursor):
            self.post(transfer)
        time.sleep(DELAY_SECONDS)

    def post(self, transfer):
        changes = {transfer.payer_id: -transfer.amount, transfer.payee_id: transfer.amount}
        # In key order, so that shares can't deadlock.
        for account, change in sorted(changes.items()):
            BankAccount.objects.filter(pk=account).update(balance=F("balance") + change)
        BankPosting.objects.create(
            transfer=transfer, job_id=self.pk, execution_token=self.execution_token
        )
        self.add("moved", transfer.amount)
        # So that some faults find the transaction open.
        time.sleep(DELAY_SECONDS / 10)

    def add(self, counter, amount):
        self.state[counter] = self.state.get(counter, 0) + amount


class PlainTransfers(Banking, ContinuableJob, BatchJob):
    class Meta:
        proxy = True


class NestedTransfers(Banking, ContinuableJob, BatchJob):
    max_runtime = 1.0

    class Meta:
        proxy = True

    def move(self, step):
        for account in step.iterate(BankAccount.objects.filter(batch=self.arguments["batch"])):
            for transfer in step.iterate(account.payments.order_by("-amount")):
                self.commit(step, transfer)


class HandCursorTransfers(Banking, ContinuableJob, BatchJob):
    class Meta:
        proxy = True

    def move_all(self):
        self.step("move", start=0, isolated=True)

    def move(self, step):
        while transfer := self.transfers.filter(pk__gt=step.cursor).first():
            self.commit(step, transfer, cursor=transfer.pk)


class AtomicStepTransfers(Banking, ContinuableJob, BatchJob):
    CHUNKS = 8

    class Meta:
        proxy = True

    @classmethod
    def step_names(cls):
        return ["count", *(f"move {chunk}" for chunk in range(cls.CHUNKS)), "close"]

    def move_all(self):
        for chunk in range(self.CHUNKS):
            if self.step(partial(self.move_chunk, chunk), name=f"move {chunk}", atomic=True):
                time.sleep(DELAY_SECONDS * 4)

    def move_chunk(self, chunk):
        for transfer in list(self.transfers)[chunk :: self.CHUNKS]:
            self.post(transfer)


class PartitionedTransfers(Banking, ContinuableJob, BatchJob):
    PARTITIONS = 3

    class Meta:
        proxy = True

    def move_all(self):
        self.step("move", partitions=self.PARTITIONS)

    def close(self):
        self.add("moved", sum(share.state.get("moved", 0) for share in self.shares("move")))
        super().close()


class WaitingTransfers(Banking, ContinuableJob, BatchJob):
    class Meta:
        proxy = True

    def move(self, step):
        for number, transfer in enumerate(step.iterate(self.transfers)):
            if number == 6:
                step.wait(WAIT_SECONDS)
            self.commit(step, transfer)


class LimitedTransfers(Banking, ContinuableJob, BatchJob):
    concurrency = 1

    class Meta:
        proxy = True


class ForkingTransfers(Banking, ContinuableJob, BatchJob):
    class Meta:
        proxy = True

    def move(self, step):
        for transfer in step.iterate(self.transfers):
            # The faults end children too.
            while transfer.pk % 8 == 0 and not has_read_in_child(transfer):
                step.checkpoint()
            self.commit(step, transfer)


def has_read_in_child(transfer):
    context = multiprocessing.get_context("fork")
    reader = context.Process(target=transfer.refresh_from_db)
    sleeper = context.Process(target=time.sleep, args=[600])
    reader.start()
    sleeper.start()
    sleeper.terminate()
    reader.join()
    sleeper.join()
    return reader.exitcode == 0


class ApprovedTransfers(Banking, ContinuableJob, BatchJob):
    """Waits for an event before each of its first few transfers."""

    APPROVALS = 6

    class Meta:
        proxy = True

    def move(self, step):
        for transfer in step.iterate(self.transfers):
            self.get_approval(step)
            self.commit(step, transfer)

    def get_approval(self, step):
        if len(approvals := self.state.get("approvals", [])) < self.APPROVALS:
            self.state["approvals"] = [*approvals, step.wait_for_event("approval")]


class DelegatedTransfers(Banking, ContinuableJob, BatchJob):
    """Starts a child for each account."""

    class Meta:
        proxy = True

    def move(self, step):
        for account in step.iterate(BankAccount.objects.filter(batch=self.arguments["batch"])):
            step.enqueue(AccountTransfers, account.pk)
            time.sleep(DELAY_SECONDS * 2)

    def close(self):
        self.add("moved", sum(child.state.get("moved", 0) for child in self.children("move")))
        super().close()


class CountingItems:
    """Counts in an item step that may repeat its items, so that only the tally is exact."""

    PARALLEL = None

    def count_all(self):
        @self.step(each=self.transfers, parallel=self.PARALLEL)
        def count(transfer, step):
            time.sleep(DELAY_SECONDS * (transfer.pk % 3) * (self.PARALLEL or 1) / 2)
            step.count("counted")

    def close(self):
        self.add("counted", self.counts["counted"])
        super().close()


class ApprovedItemTransfers(CountingItems, ApprovedTransfers):
    PARALLEL = 4

    class Meta:
        proxy = True

    def move_all(self):
        @self.step(each=self.transfers, atomic=True)
        def move(transfer, step):
            self.get_approval(step)
            self.post(transfer)
            time.sleep(DELAY_SECONDS / 2)


class DelegatedItemTransfers(CountingItems, DelegatedTransfers):
    class Meta:
        proxy = True

    def move_all(self):
        @self.step(each=BankAccount.objects.filter(batch=self.arguments["batch"]))
        def move(account, step):
            step.enqueue(AccountTransfers, account.pk)
            time.sleep(DELAY_SECONDS * 4)


class AccountTransfers(Banking, ContinuableJob, BatchJob):
    class Meta:
        proxy = True

    @classmethod
    def step_names(cls):
        return ["move"]

    def perform(self, account):
        self.transfers = BankTransfer.objects.filter(payer=account)
        self.step("move")
