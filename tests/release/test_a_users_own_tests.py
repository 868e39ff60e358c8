import pytest

from tests.release.new_site import Site

BURST_TEST = """
import django_rq
from django.test import TransactionTestCase

from shop.jobs import LowercaseEmails


class BurstTests(TransactionTestCase):
    def test_the_job_runs(self):
        job = LowercaseEmails.enqueue()
        django_rq.get_worker().work(burst=True, max_jobs=3)
        job.refresh_from_db()
        print("The job is", job.status)
"""


@pytest.mark.databases("sqlite")
def test_a_burst_worker_runs_a_job_in_djangos_in_memory_test_database(tmp_path, project, redis):
    site = Site(tmp_path / "site", project)
    site.append("shop/tests.py", BURST_TEST)
    site.manage("makemigrations", "shop")

    assert "The job is succeeded" in site.manage("test", "shop")
