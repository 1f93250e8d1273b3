"""A script with no Redis. Its tasks are kept in the folder ./data between runs."""

from datetime import date, datetime, time, timedelta

import antelope_scheduler as scheduler

scheduler.configure(embedded="./data")


@scheduler.handler("water")
def water(plant: str) -> None:
    print("Water the", plant)
    if task := scheduler.current_task():
        midnight = datetime.combine(date.today() + timedelta(days=3), time.min)
        task.repeat(midnight.astimezone())


scheduler.add_task("water", timedelta(), "fern", replace=False)
scheduler.run_tasks()
