"""Fakes of the outside services that the recipes call."""

from datetime import timedelta
from types import SimpleNamespace


class Replicas:
    def __init__(self):
        self.readings = []

    def lag(self):
        return timedelta(seconds=self.readings.pop(0) if self.readings else 0)


class Crm:
    class Unavailable(Exception):
        pass

    class RateLimited(Exception):
        retry_after = 60

    def __init__(self):
        self.contacts = {}
        # One entry for each request to come: an exception to raise, or None to answer.
        self.troubles = []

    def list_contacts(self, page_token):
        self._request()
        start = int(page_token or 0)
        contacts = [{"id": key, "email": email} for key, email in self.contacts.items()]
        next_token = str(start + 2) if contacts[start + 2 :] else None
        return SimpleNamespace(contacts=contacts[start : start + 2], next_token=next_token)

    def delete_contact(self, crm_id, missing_ok=False):
        self._request()
        if self.contacts.pop(crm_id, None) is None and not missing_ok:
            raise KeyError(crm_id)

    def _request(self):
        if self.troubles and (trouble := self.troubles.pop(0)):
            raise trouble


class Payments:
    class Unavailable(Exception):
        pass

    class Declined(Exception):
        pass

    def __init__(self):
        self.charges = []
        self.by_key = {}
        self.bad_cards = set()
        self.answers_to_lose = 0
        self.search_lags = False

    def find_paid(self, reference):
        found = (charge for charge in self.charges if charge.reference == reference)
        return None if self.search_lags else next(found, None)

    def charge(self, customer_id, amount, *, reference, idempotency_key):
        if customer_id in self.bad_cards:
            raise self.Declined("The card has expired.")
        if idempotency_key not in self.by_key:
            charge_id = f"charge-{len(self.charges)}"
            self.charges.append(SimpleNamespace(id=charge_id, amount=amount, reference=reference))
            self.by_key[idempotency_key] = self.charges[-1]
        if self.answers_to_lose:
            self.answers_to_lose -= 1
            raise self.Unavailable
        return self.by_key[idempotency_key]

    def reset(self):
        self.charges, self.by_key = [], {}

    def amounts(self):
        return [charge.amount for charge in self.charges]
