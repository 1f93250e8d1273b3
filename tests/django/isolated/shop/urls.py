from django.urls import include, path

urlpatterns = [path("queue/", include("antelope_scheduler.django.urls"))]
