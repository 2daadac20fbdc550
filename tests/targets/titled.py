"""Takes the process title in its first argument, which erases its environment from /proc."""

import sys
import time

from setproctitle import setproctitle

setproctitle(sys.argv[1])
print("ready", flush=True)
time.sleep(600)
