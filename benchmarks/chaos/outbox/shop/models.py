from django.db import models


class Customer(models.Model):
    id = models.IntegerField(primary_key=True)
    renews_at = models.BigIntegerField(null=True)  # in Unix milliseconds, or None once cancelled
