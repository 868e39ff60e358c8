"""The money that the fault run's jobs move. Each job has a batch of accounts and transfers."""

from django.db import models


class BankAccount(models.Model):
    batch = models.IntegerField(db_index=True)
    balance = models.BigIntegerField(default=0)

    def __str__(self):
        return f"Account {self.pk}"


class BankTransfer(models.Model):
    batch = models.IntegerField(db_index=True)
    payer = models.ForeignKey(BankAccount, models.CASCADE, related_name="payments")
    payee = models.ForeignKey(BankAccount, models.CASCADE, related_name="receipts")
    amount = models.IntegerField()

    def __str__(self):
        return f"Transfer {self.pk}"


class BankPosting(models.Model):
    """One carrying-out of a transfer. Nothing but the job's own care keeps it to one."""

    transfer = models.ForeignKey(BankTransfer, models.CASCADE, related_name="postings")
    job_id = models.BigIntegerField()
    execution_token = models.CharField(max_length=32)

    def __str__(self):
        return f"Posting of transfer {self.transfer_id}"


class BankCard(models.Model):
    """A row whose points a job and the site both add to."""

    batch = models.IntegerField(db_index=True)
    points = models.IntegerField(default=0)
    is_faulty = models.BooleanField(default=False)

    def __str__(self):
        return f"Card {self.pk}"


class BankNote(models.Model):
    """Something that the site did, noted in the same transaction."""

    batch = models.IntegerField(db_index=True)
    kind = models.CharField(max_length=10)
    card_id = models.BigIntegerField(null=True)
    # For a deletion, what the card held.
    points = models.IntegerField(default=0)

    def __str__(self):
        return f"{self.kind} in batch {self.batch}"
