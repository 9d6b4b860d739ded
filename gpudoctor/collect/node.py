"""The node's own parts. The verdict can do without them, so they never hold up a check."""

from gpudoctor.collect.session import Session, stall_of
from gpudoctor.model.host import Host
from gpudoctor.model.readings import Reason, Unavailable
from gpudoctor.workers.client import PendingCall
from gpudoctor.workers.remote import node_counters, node_survey

_LONGEST_READ = 1.0
_TO_REPLY = 2.0  # beyond that, on a machine that is short of CPU


class NodeLook:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._survey = session.host.start(node_survey.read, self._patience())

    def finish(self) -> None:
        session, host = self._session, self._session.evidence.host
        if not self._wait(self._survey):
            reason: Reason = "timed-out" if self._survey.state == "running" else "failed"
            unread = Unavailable(reason, str(stall_of(self._survey)))
            host.rdma = host.pcie_paths = host.hardware = unread
            return
        deep = session.evidence.request.deep
        has_errors = any(any(counts.totals.values()) for counts in host.counts.values())
        if (has_errors or (deep and host.counts)) and not host.unanswered and self._patience():
            self._wait(session.host.start(node_counters.read_again, self._patience(), deep))

    def _patience(self) -> float:
        return min(_LONGEST_READ, self._session.pool.remaining / 4)

    def _wait(self, pending: PendingCall[Host]) -> bool:
        session = self._session
        pending.wait(session.pool.within(_LONGEST_READ + _TO_REPLY))
        host = pending.read_into(session.evidence.host)
        if host.unanswered or pending.state == "running":
            session.host.may_linger = True
        return pending.state == "done"
