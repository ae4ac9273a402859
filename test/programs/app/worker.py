"""worker.py SECONDS [SIGNAL]: on its signal, finish a job that takes SECONDS. A second signal means "quit now"."""
import os
import signal
import sys
import time

life = open(os.environ["LIFE"], "w", buffering=1)
stopping = False


def stop(*_):
    global stopping
    print("term", file=life)
    if stopping:
        os._exit(1)
    stopping = True


signal.signal(signal.Signals[sys.argv[2]] if len(sys.argv) > 2 else signal.SIGTERM, stop)
with open("/tmp/pid", "w") as pid:
    print(os.getpid(), file=pid)
print("start", file=life)
while not stopping:
    time.sleep(0.05)
time.sleep(float(sys.argv[1]))
print("drained", file=life)
