"""One view of a camera's relay and worker, which the status and the history share."""

from dataclasses import dataclass, replace
from typing import Self

from undome.history.episodes import Glare, Kind
from undome.relay.spec import CameraState, RelayReport
from undome.runtime.process_names import get_relay_name, get_worker_name
from undome.runtime.supervisor import Supervisor
from undome.worker.spec import FilterState, WorkerReport

MEASURED_STATES = (FilterState.CLEAR, FilterState.REMOVING, FilterState.EXEMPT)


@dataclass(frozen=True)
class CameraReports:
    relay: RelayReport
    worker: WorkerReport
    restart_count: int

    @classmethod
    def collect(cls, supervisor: Supervisor, camera: str) -> Self:
        names = get_relay_name(camera), get_worker_name(camera)
        children = [child for name in names if (child := supervisor.children.get(name))]
        relay, worker = map(supervisor.get_report, names)
        is_restarting = any(child.report is None and child.restart_count for child in children)
        reports = reconcile_reports(relay or RelayReport(), worker or WorkerReport(), is_restarting)
        return cls(*reports, sum(child.restart_count for child in children))

    def get_glare(self, is_forced: bool) -> Glare | None:
        """The glare that is being removed now. `is_forced`: the camera's mode is `always`."""
        worker = self.worker
        if worker.filter_state is not FilterState.REMOVING:
            return None
        kind = Kind.RING if not worker.is_veiled else Kind.BOTH if worker.has_ring else Kind.VEIL
        return Glare(kind, worker.reflection_strength, is_forced)


def reconcile_reports(
    relay: RelayReport, worker: WorkerReport, is_restarting: bool
) -> tuple[RelayReport, WorkerReport]:
    """Adds what neither process can report itself. `is_restarting`: one of the two has died and not reported since."""
    if relay.state is not CameraState.LIVE:  # the worker's last measurements are stale
        worker = replace(worker, confidence=None, has_ring=False, is_veiled=False, reflection_strength=0)
        if worker.filter_state in MEASURED_STATES:
            worker = replace(worker, filter_state=FilterState.NO_VIDEO)
    if is_restarting and relay.is_passthrough:
        worker = replace(worker, filter_state=FilterState.WORKER_RESTARTING)
    elif is_restarting:
        relay = replace(relay, state=CameraState.RESTARTING)
    return relay, worker
