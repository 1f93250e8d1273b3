from django.db import models


class Row(models.Model):
    """A change to the queue that has yet to be delivered. table.py reads and writes these."""

    id = models.BigAutoField(primary_key=True)
    token = models.CharField(max_length=32)
    written_at = models.FloatField()  # in Unix milliseconds
    body = models.TextField()
    size = models.IntegerField()  # of the body
    is_set_aside = models.BooleanField()

    class Meta:
        db_table = "antelope_scheduler_outbox"
        default_permissions = ()
