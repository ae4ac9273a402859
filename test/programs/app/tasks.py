"""A Celery worker that gives itself one job, which ends 2 s after the file /life/ending appears."""
import os
import time

from celery import Celery, signals

app = Celery(broker="memory://")


@app.task
def job():
    with open(os.environ["LIFE"], "w", buffering=1) as life:
        print("start", file=life)
        while not os.path.exists("/life/ending"):
            time.sleep(0.1)
        time.sleep(2)
        print("drained", file=life)


@signals.worker_ready.connect
def enqueue(**_):
    job.delay()
