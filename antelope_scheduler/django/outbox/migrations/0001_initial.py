from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True
    operations = (
        migrations.CreateModel(
            name="Row",
            fields=[
                ("id", models.BigAutoField(primary_key=True, serialize=False)),
                ("token", models.CharField(max_length=32)),
                ("written_at", models.FloatField()),
                ("body", models.TextField()),
                ("size", models.IntegerField()),
                ("is_set_aside", models.BooleanField()),
            ],
            options={"db_table": "antelope_scheduler_outbox", "default_permissions": ()},
        ),
    )
