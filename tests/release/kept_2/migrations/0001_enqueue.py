from django.db import migrations

from django_continuations.operations import EnqueueJob


class Migration(migrations.Migration):
    dependencies = [("kept", "0001_initial")]

    operations = [EnqueueJob("kept_2.Items", arguments={"label": "migration"})]
