"""A camera's worker process. If it dies, the relay keeps every connection open."""

import os
import select
import time
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection

import cv2

from undome import sockets
from undome.filter.veils.storage import BaselineStore
from undome.media.timing import IntervalTimer
from undome.parent import Parent
from undome.worker.pipeline import Pipeline
from undome.worker.snapshots import SnapshotServer
from undome.worker.spec import WorkerSpec

REPORT_INTERVAL_S = 0.6
ESTIMATE_POLL_INTERVAL_S = 0.04


class _RelayDisconnectedError(Exception):
    """Distinct from `sockets.CONNECTION_ERRORS`, since decoders and encoders raise those too."""


def _call_relay[*Arguments, Result](function: Callable[[*Arguments], Result], *arguments: *Arguments) -> Result:
    try:
        return function(*arguments)
    except sockets.CONNECTION_ERRORS as error:
        raise _RelayDisconnectedError from error


def run_pipeline(spec: WorkerSpec, parent: Parent) -> None:
    cv2.setNumThreads(1)
    with BaselineStore(spec.baseline_directory).open_baseline() as baseline:
        snapshots = SnapshotServer(spec.snapshot_socket)
        pipeline = Pipeline(spec, parent.options, baseline, snapshots)
        while True:
            _apply_parent_messages(pipeline, parent)
            parent.send_report(pipeline.build_report())
            with (
                suppress(_RelayDisconnectedError),
                _call_relay(sockets.open_connection, spec.relay_socket, REPORT_INTERVAL_S) as relay,
            ):
                pipeline.reset_session()
                _serve_relay(pipeline, relay, snapshots, parent)


def _apply_parent_messages(pipeline: Pipeline, parent: Parent) -> None:
    pipeline.set_options(parent.options)
    for command in parent.take_commands():
        pipeline.handle_command(command)


def _serve_relay(pipeline: Pipeline, relay: Connection, snapshots: SnapshotServer, parent: Parent) -> None:
    report_timer = IntervalTimer(REPORT_INTERVAL_S)
    sent_feed_mode = None
    poller = select.poll()  # Connection.poll builds a selector on each call
    for descriptor in (relay.fileno(), snapshots.request_event, parent.message_event):
        poller.register(descriptor, select.POLLIN)
    while True:
        timeout_s = ESTIMATE_POLL_INTERVAL_S if pipeline.is_awaiting_estimate else REPORT_INTERVAL_S
        for descriptor, _ in poller.poll(timeout_s * 1000):
            if descriptor != relay.fileno():
                os.eventfd_read(descriptor)
                _apply_parent_messages(pipeline, parent)
                continue
            for encoded in pipeline.handle_message(_call_relay(relay.recv)):
                _call_relay(relay.send, encoded)
        feed_mode = pipeline.update_feed_mode()
        is_report_due = report_timer.is_due(time.monotonic())
        if is_report_due or feed_mode is not sent_feed_mode:
            _call_relay(relay.send, feed_mode)
            sent_feed_mode = feed_mode
        if is_report_due:
            parent.send_report(pipeline.build_report())
