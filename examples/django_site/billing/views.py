from django.forms import modelform_factory
from django.shortcuts import get_object_or_404, redirect, render

import antelope_scheduler as scheduler
from antelope_scheduler.django.outbox import atomic

from .models import Subscription
from .tasks import info_of

SubscriptionForm = modelform_factory(Subscription, fields=["email"])


def subscribe(request):
    form = SubscriptionForm(request.POST or None)
    if not form.is_valid():
        return render(request, "billing/subscribe.html", {"form": form})
    with atomic():
        subscription = form.save()
        scheduler.add_task("renew", subscription.renews_at, info_of(subscription))
    return redirect("subscription", subscription.pk)


@atomic
def subscription(request, pk):
    """Shows it. A POST cancels it."""
    subscription = get_object_or_404(Subscription, pk=pk)
    if request.method == "POST":
        subscription.is_active = False
        subscription.save(update_fields=["is_active"])
        scheduler.remove_task("renew", info_of(subscription))
    return render(request, "billing/subscription.html", {"subscription": subscription})
