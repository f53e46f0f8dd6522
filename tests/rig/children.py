"""Child processes for the supervisor's tests."""

import signal
import time


def report_options(exit_path, parent):
    """Reports its options, and writes them to `exit_path` when it is stopped."""
    try:
        while True:
            parent.send_report(parent.options)
            time.sleep(0.02)
    finally:
        time.sleep(0.1)
        exit_path.write_text(parent.options)


def report_commands(_, parent):
    commands = []
    while True:
        commands += parent.take_commands()
        parent.send_report(commands)
        time.sleep(0.02)


def ignore_sigterm(_, parent):
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    parent.send_report(True)
    time.sleep(600)


def sleep_silently(*_):
    time.sleep(600)
