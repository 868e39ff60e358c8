"""The statuses as the manual describes them, in memory and with no races."""

from dataclasses import dataclass, field

from tests.transitions.driving import SHARES

GOING = ("enqueued", "running")
MAX_CRASHES = 3
MAX_RETRIES = 2


@dataclass(eq=False)
class Job:
    # The jobs of its type, oldest first, if they have a limit to share.
    rivals: list = field(default_factory=list, repr=False)
    limit: int | None = None
    parent: Job | None = field(default=None, repr=False)
    shares: list = field(default_factory=list)
    status: str = "enqueued"
    requested: str = ""
    # "time" or "shares", while it can't be claimed.
    waits_for: str = ""
    is_retrying: bool = False
    has_slot: bool = False
    cursor: int | None = None
    advanced: bool = False
    crashes: int = 0
    retries: int = 0

    @property
    def is_ready(self):
        return self.status == "enqueued" and not self.waits_for

    @property
    def has_its_turn(self):
        if self.limit is None or self.has_slot:
            return True
        older = self.rivals[: self.rivals.index(self)]
        ahead = sum(job.is_ready and not job.has_slot for job in older)
        return ahead + sum(job.has_slot for job in self.rivals) < self.limit

    @property
    def has_running_shares(self):
        return any(share.status == "running" for share in self.shares)

    @property
    def waits_for_failed_share(self):
        return self.waits_for == "shares" and any(share.status == "failed" for share in self.shares)

    def claim(self):
        if not (self.is_ready and self.has_its_turn):
            return False
        self.status, self.advanced, self.has_slot = "running", False, self.limit is not None
        return True

    def advance(self):
        self.cursor, self.advanced = (self.cursor or 0) + 1, True

    def end(self, how):
        if self.advanced:
            self.crashes = self.retries = 0
        self.crashes = self.crashes + (not self.advanced) if how == "lost" else 0
        is_retried = how == "transient" and self.retries < MAX_RETRIES
        self.retries += is_retried
        is_error = how in ("bug", "transient")
        if how == "success":
            self._become("succeeded")
        elif self.requested == "cancelled":
            self._become("cancelled")
        elif is_error and not (is_retried or self.advanced):
            self._become("failed")
        elif self.requested == "paused":
            self._become("paused", "time" if how == "wait" else "")
        elif self.crashes == MAX_CRASHES:
            self._become("failed")
        elif how == "sharing":
            self._share_out()
        else:
            self._become("enqueued", "time" if is_error or how == "wait" else "")
            self.is_retrying = is_error
        if self.parent:
            self.parent._settle()

    def allows(self, action):
        if self.requested == "cancelled":
            return action == "cancel"
        return {
            "pause": self.status in GOING,
            "resume": self.status in ("paused", "failed")
            or self.requested == "paused"
            or self.waits_for_failed_share,
            "cancel": self.status not in ("cancelled", "succeeded") or self.has_running_shares,
            "restart": self.status not in GOING and not self.has_running_shares,
        }[action]

    def pause(self):
        for job in (*self.shares, self):
            if job.status == "running":
                job.requested = "paused"
            elif job.status == "enqueued":
                keeps_time = job.waits_for == "time" and not job.is_retrying
                job._become("paused", "time" if keeps_time else "")

    def resume(self):
        self.requested = ""
        if self.waits_for == "shares":
            self._share_out()
        elif self.status != "running":
            self._become("enqueued", self.waits_for)
            self.crashes = self.retries = 0

    def cancel(self, force=False):
        for job in (*self.shares, self):
            if job.status == "running" and not force:
                job.requested = "cancelled"
            elif job.status != "succeeded":
                job._become("cancelled")

    def restart(self):
        self.shares, self.cursor, self.waits_for = [], None, ""
        self.resume()

    def _become(self, status, waits_for=""):
        self.status, self.waits_for, self.requested, self.is_retrying = status, waits_for, "", False
        self.has_slot = self.has_slot and self.has_running_shares

    def _share_out(self):
        self.shares = self.shares or [Job(parent=self) for _ in range(SHARES)]
        for share in self.shares:
            if share.status not in ("enqueued", "succeeded"):
                share.resume()
        self.status, self.waits_for = "enqueued", "shares"
        self._settle()

    def _settle(self):
        statuses = {share.status for share in self.shares}
        if self.waits_for == "shares":
            if statuses.isdisjoint(GOING):
                self.waits_for = ""
                if "failed" in statuses:
                    self._become("failed")
        elif not (self.is_ready or self.status == "running"):
            self.has_slot = self.has_slot and self.has_running_shares
