"""A plain script with no background thread: add what is new, run what is due, and exit."""

from datetime import timedelta

import antelope_scheduler as scheduler


@scheduler.handler("expire-trial")
def expire_trial(account: str) -> None:
    print("expired", account)


scheduler.add_task("expire-trial", timedelta(days=-1), "account-1")
# However often the script runs, this trial keeps its first due time.
scheduler.add_task("expire-trial", timedelta(days=14), "account-2", replace=False)
print(scheduler.run_tasks(), "ran;", scheduler.stats().waiting, "waiting")
