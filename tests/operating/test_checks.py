from datetime import timedelta

import pytest
from django.apps import apps
from django.core.checks import run_checks
from django.db import models
from django.test.utils import isolate_apps

from django_continuations import ContinuableJob, conf, registry
from django_continuations.checks import check_job_types, check_project, job_types, values
from django_continuations.models import BatchJob


def codes(messages):
    messages = list(messages)
    assert all(message.hint for message in messages)
    return [message.id.removeprefix("django_continuations.") for message in messages]


@pytest.fixture
def define(monkeypatch):
    """Return a function that makes a job type which no other test will see."""
    monkeypatch.setattr(registry, "_types", {})
    with isolate_apps("tests.testapp") as isolated:

        def define(body=object, /, *, bases=(ContinuableJob, BatchJob), proxy=True, **members):
            meta = type("Meta", (), {"proxy": proxy, "app_label": "testapp", "apps": isolated})
            written = {} if body is object else vars(body)
            members |= {name: it for name, it in written.items() if not name.startswith("__")}
            name = f"Checked{len(isolated.all_models['testapp'])}"
            return type(name, bases, {"Meta": meta, "__module__": __name__, **members})

        yield define


def check(*known):
    return [message for job_type in known for message in job_types.check(job_type, list(known))]


def work(self):
    pass


def test_the_job_types_of_the_whole_suite_raise_no_alarm():
    assert run_checks(tags=["continuations"]) == []


def test_a_type_that_is_no_proxy_is_an_error(define):
    assert codes(check(define(proxy=False, perform=work))) == ["E010"]


def test_the_bases_must_be_the_mixin_and_then_the_model(define):
    assert codes(check(define(bases=(BatchJob, ContinuableJob), perform=work))) == ["W010"]
    assert codes(check(define(bases=(BatchJob,), perform=work))) == ["E011"]
    assert codes(check(define(bases=(ContinuableJob, models.Model), proxy=False))) == ["E011"]
    assert check(define(bases=(BatchJob,))) == []


@pytest.mark.parametrize("name", ["", "x" * 201, "two\nlines"])
def test_a_job_type_must_fit_its_column(define, name):
    assert codes(check(define(job_type=name))) == ["E012"]


def test_two_classes_cannot_share_a_job_type(define):
    assert codes(check(define(job_type="a.Job"), define(job_type="a.job"))) == ["E013", "E013"]


@pytest.mark.parametrize("name", ["save", "clean", "resume", "state", "delete", "step", "status"])
def test_a_listed_step_cannot_have_the_name_of_a_part_of_the_model(define, name):
    assert codes(check(define(steps=[name], **{name: work}))) == ["E021"]
    assert codes(check(define(steps=[name]))) == ["E021"]


def test_nor_can_a_step_that_perform_names_or_that_takes_a_step(define):
    class Body:
        progress = 0

        def perform(self):
            self.step("clean")
            self.step(self.cancel, isolated=True)

        def clean(self): ...
        def cancel(self): ...
        def save(self, step): ...

    messages = check(define(Body))
    assert codes(messages) == ["E021"] * 4
    assert [message.msg.split("'")[1] for message in messages] == [
        *("cancel", "clean", "progress", "save")
    ]


def test_a_block_step_may_have_any_name_and_a_method_may_be_overridden(define):
    class Body:
        objects = models.Manager()

        def perform(self, step=1):
            @self.step
            def save(step): ...

            self.step(self.tidy, name="clean")

        def tidy(self): ...
        def execution_context(self): ...

        def cancel(self, **options):
            BatchJob.cancel(self, **options)

        @classmethod
        def enqueue(cls): ...

    assert check(define(Body)) == []


def test_a_missing_step_gets_the_closest_method(define):
    (message,) = check(define(steps=["laod"], load=work))
    assert (codes([message]), message.hint) == (["E023"], "Did you mean 'load'?")


def test_a_base_may_leave_a_step_to_its_subclasses(define):
    base = define(steps=["load"])
    assert check(base, define(bases=(base,), load=work)) == []
    assert codes(check(base, define(bases=(base,)))) == ["E023"]


@pytest.mark.parametrize(
    ("steps", "code"),
    [("load", "E020"), ({"load"}, "E020"), ([work], "E020"), (["load"] * 2, "E022")],
)
def test_steps_must_be_a_list_of_different_names(define, steps, code):
    assert codes(check(define(steps=steps, load=work))) == [code]


def test_code_that_would_not_run_is_an_error(define):
    async def later(self): ...

    def needy(self, step, more): ...

    assert codes(check(define(steps=["a", "b", "c"], a=later, b=needy, c=1))) == ["E024"] * 3
    assert codes(check(define(perform=later))) == ["E024"]


def test_a_perform_that_ignores_the_listed_steps_is_an_error(define):
    assert codes(check(define(steps=["load"], load=work, perform=work))) == ["E025"]


def test_a_perform_may_use_the_listed_steps_or_replace_inherited_ones(define):
    def delegating(self):
        ContinuableJob.perform(self)

    def looping(self):
        for name in self.steps:
            self.step(name)

    def handing_over(self):
        print(self)

    for perform in (delegating, looping, handing_over):
        assert check(define(steps=["load"], load=work, perform=perform)) == []
    assert check(define(bases=(define(steps=["load"], load=work),), perform=work)) == []


def test_every_option_has_a_rule_that_its_default_passes():
    assert not any(values.advice(name, value) for name, value in conf.DEFAULTS.items())


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("queue", None),
        ("resume_wait", "5s"),
        ("resume_wait", -1),
        ("max_runtime", float("nan")),
        ("stall_timeout", timedelta(0)),
        ("max_resumptions", True),
        ("max_retries", None),
        ("retry_on", ValueError()),
        ("fail_on", ["ValueError"]),
        ("restartable", "no"),
        ("sensitive_arguments", "password"),
        ("public_arguments", "key"),
        ("concurrency", 0),
    ],
)
def test_an_invalid_option_is_an_error_in_a_class_and_in_the_setting(define, settings, name, value):
    assert codes(check(define(**{name: value}))) == ["E014"]
    settings.CONTINUATIONS = {name.upper(): value}
    assert codes(check_project()) == ["E005"]


def test_a_queue_must_exist(define, settings):
    (message,) = check(define(queue="otehr"))
    assert codes([message]) == ["E015"]
    assert "Did you mean 'other'?" in message.hint

    settings.RQ_QUEUES = {"other": settings.RQ_QUEUES["other"]}
    assert codes(check(define(perform=work))) == ["E015"]
    settings.CONTINUATIONS = {"QUEUE": "gone"}
    assert codes([*check_project(), *check(define(perform=work))]) == ["E006"]


@pytest.mark.parametrize(
    ("name", "meant"),
    [("max_retry", "max_retries"), ("concurency", "concurrency"), ("QUEUE", "queue")],
)
def test_a_misspelt_option_gets_the_closest_one(define, name, meant):
    (message,) = check(define(**{name: 1}))
    assert (codes([message]), message.hint) == (["W011"], f"Did you mean {meant!r}?")


def test_a_type_may_have_attributes_of_its_own(define):
    def perform(self):
        return self.max_tries

    assert check(define(perform=perform, max_tries=3, batch_size=5, queued=work)) == []


def test_sensitive_arguments_must_name_something(define):
    def perform(self, phrase, login):
        return login["pin"]

    (message,) = check(define(perform=perform, sensitive_arguments=["prase", "pin"]))
    assert (codes([message]), message.hint) == (["W012"], "Did you mean 'phrase'?")


@pytest.mark.parametrize(
    ("setting", "code", "hint"),
    [
        ({"MAX_RUNTME": 1}, "E004", "'MAX_RUNTIME'"),
        ({"queue": "other"}, "E004", "'QUEUE'"),
        ({"STORAGE": "gone"}, "E005", "STORAGES"),
        (["QUEUE"], "E003", "CONTINUATIONS = {"),
    ],
)
def test_a_faulty_setting_is_explained(settings, setting, code, hint):
    settings.CONTINUATIONS = setting
    (message,) = run_checks(tags=["continuations"])
    assert codes([message]) == [code]
    assert hint in message.hint


@pytest.mark.parametrize(
    ("worker_class", "expected"),
    [
        ("rq.Worker", ["W002"]),
        ("rq.Gone", ["E002"]),
        ("django_continuations.workers.SimpleWorker", []),
    ],
)
def test_a_worker_class_needs_the_mixin(settings, worker_class, expected):
    settings.RQ = {"WORKER_CLASS": worker_class}
    assert codes(check_project()) == expected


def test_a_project_without_queues_is_warned_once(settings):
    del settings.RQ_QUEUES
    assert codes(run_checks(tags=["continuations"])) == ["W001"]


def test_django_rq_must_be_installed(project, settings):
    installed = [app for app in settings.INSTALLED_APPS if app != "django_rq"]
    result = project.manage("check", settings={"INSTALLED_APPS": installed}, check=False)
    assert "django_continuations.E001" in result.stderr


def test_an_app_with_job_types_needs_migrations(settings):
    testapp = [apps.get_app_config("testapp")]
    settings.MIGRATION_MODULES = {}
    assert check_job_types(testapp) == []
    settings.MIGRATION_MODULES = {"testapp": "tests.testapp.no_migrations"}
    assert codes(check_job_types(testapp)) == ["W003"]
    assert check_job_types([apps.get_app_config("auth")]) == []


def test_an_item_step_may_take_an_item_and_be_async(define):
    class Body:
        def perform(self, options):
            self.step(self.locate, each=[1], parallel=2)
            self.step("price", **options)
            self.step("mising", each=[1])

        async def locate(self, shop, step): ...
        def price(self, row, step): ...

    assert codes(check(define(Body))) == ["E023"]


@pytest.mark.parametrize(
    "name",
    [
        *("counts", "log_lines", "throttle", "back_off", "apps", "supports_dry_run", "wake"),
        *("is_dry_run", "send_event", "children", "aenqueue", "asend_event", "output_files"),
        "as_dict",
    ],
)
def test_a_job_type_may_reuse_the_name_of_a_newer_feature(define, name):
    def takes_step(self, step): ...

    assert check(define(steps=[name], **{name: takes_step})) == []
    assert check(define(perform=work, **{name: ["its own"]})) == []


@pytest.mark.parametrize(
    ("setting", "value", "expected"),
    [
        ("TENANT_APPS", ["shop"], []),
        ("TENANT_APPS", ["shop", "django_continuations"], ["E007"]),
        ("TENANT_APPS", ["django_continuations.apps.ContinuationsConfig"], ["E007"]),
        ("TENANT_TYPES", {"public": {"APPS": ["django_continuations"]}}, []),
        ("TENANT_TYPES", {"shop": {"APPS": ["django_continuations"]}}, ["E007"]),
    ],
)
def test_the_app_cannot_be_one_of_each_tenant(settings, setting, value, expected):
    setattr(settings, setting, value)
    assert codes(check_project()) == expected
