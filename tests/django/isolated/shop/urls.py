import os

from django.urls import include, path

import antelope_scheduler as scheduler

if url := os.environ.get("URL_IN_URLS"):
    scheduler.configure(url)

urlpatterns = [path("queue/", include("antelope_scheduler.django.urls"))]
