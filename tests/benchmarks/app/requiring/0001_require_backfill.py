from django.db import migrations

from django_continuations.operations import RequireJob


class Migration(migrations.Migration):
    atomic = False

    operations = [RequireJob("app.Shout", arguments={"how": "save"})]
