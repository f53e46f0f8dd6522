"""Interrupts `argv[1]` processes while each submits work to its threads, and prints their exit codes."""

import faulthandler
import os
import random
import signal
import sys
from concurrent.futures import ThreadPoolExecutor, wait

from undome_cli.interrupts import InterruptHandler

HANG_TIMEOUT_S = 20

for seed in range(int(sys.argv[1])):
    if not (pid := os.fork()):
        faulthandler.dump_traceback_later(HANG_TIMEOUT_S, exit=True)
        try:
            with InterruptHandler(), ThreadPoolExecutor(4) as pool:
                signal.setitimer(signal.ITIMER_REAL, random.Random(seed).uniform(0.001, 0.005))
                while True:
                    wait([pool.submit(os.stat, "/") for _ in range(8)])
        except BaseException as error:
            # An interrupt at the very start of a wait may be raised as the context of a RuntimeError.
            os._exit(0 if KeyboardInterrupt in (type(error), type(error.__context__)) else 2)
    print(exit_code := os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), flush=True)
    if exit_code:
        break
