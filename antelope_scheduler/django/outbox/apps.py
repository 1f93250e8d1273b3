from django.apps import AppConfig, apps
from django.core.exceptions import ImproperlyConfigured

from ...api.scheduler import default_scheduler
from .delivery import OUTBOX


class OutboxConfig(AppConfig):
    name = "antelope_scheduler.django.outbox"
    label = "antelope_scheduler_outbox"
    verbose_name = "Scheduler's outbox"

    def ready(self) -> None:
        if not apps.is_installed("antelope_scheduler.django"):
            raise ImproperlyConfigured(
                'the outbox needs the main app; add "antelope_scheduler.django" to INSTALLED_APPS'
            )
        default_scheduler._outbox = OUTBOX
