from collections import defaultdict
from datetime import timedelta

from django.utils import timezone
from rq import Queue

from django_continuations.models import BatchJob
from tests.docs.pages import blocks, examples
from tests.support.waiting import wait_until
from tests.testapp.models.shop import Tenant

RECIPE = ("docs/recipes.md", "Recipes", "A nightly", "Scheduling")


def write_app(folder):
    """Save the recipe as a user would, for other processes to import."""
    sources = defaultdict(str)
    sources["shop.__init__"] = (
        "from tests.docs.services import Crm as crm, Payments as payments, Replicas as replicas"
    )
    sources["shop.models"] = "from tests.testapp.models.shop import *"
    for block in blocks(*RECIPE):
        sources[block.module] += block.text
    (folder / "shop").mkdir()
    for module, source in sources.items():
        (folder / f"{module.replace('.', '/')}.py").write_text(source)


@examples(*RECIPE)
def test_two_real_schedulers_start_one_job(workers, redis, settings, tmp_path):
    write_app(tmp_path)
    Tenant.objects.bulk_create(Tenant() for _ in range(5))
    project = {
        "env": {"PYTHONPATH": str(tmp_path)},
        "settings": {"INSTALLED_APPS": [*settings.INSTALLED_APPS, "shop"]},
    }
    (command,) = blocks("docs/recipes.md", "Scheduling", language="console")
    arguments = command.text.removeprefix("$ python manage.py").split()
    queue = Queue(connection=redis.client)

    schedulers = [workers.spawn(*arguments, **project) for _ in range(2)]
    wait_until(lambda: queue.count == 2, 60, describe=lambda: schedulers[0].log)
    calls = queue.jobs
    started = [workers.start(wait=False, **project) for _ in range(2)]
    jobs = BatchJob.objects.filter(parent_job=None)
    wait_until(jobs.filter(status="succeeded").exists, 60, describe=lambda: started[0].log)
    wait_until(lambda: all(call.is_finished for call in calls), describe=lambda: started[0].log)

    (job,) = jobs
    yesterday = timezone.localdate(job.created_at) - timedelta(days=1)
    assert (job.type, job.arguments) == ("shop.CloseDay", {"day": yesterday})
    assert list(Tenant.objects.values_list("days_closed", flat=True)) == [1] * 5
