from django.db import migrations

from django_continuations.operations import RequireJob


class Migration(migrations.Migration):
    atomic = False
    dependencies = [("kept_2", "0001_enqueue")]

    operations = [RequireJob("kept_2.Items", arguments={"label": "migration"})]
