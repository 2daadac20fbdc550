"""A list of the node's processes as a gRPC message."""

from fleetprof.common.text import plural
from fleetprof.model.codes import WarningCode
from fleetprof.model.probe import NodeListing
from fleetprof_protos.v1 import reporter_pb2 as pb
from fleetprof_workers.probe.preflight.permissions import Rights


def listing_message(listing: NodeListing) -> pb.ListProcessesReply:
    reply = pb.ListProcessesReply(processes=[pb.ListedProcess(**vars(each)) for each in listing.processes])
    if listing.denied:
        detail = _unreadable_warning(len(listing.denied))
        reply.warnings.add(code=WarningCode.PROCESSES_UNREADABLE, detail=detail)
    return reply


def _unreadable_warning(count: int) -> str:
    if Rights.current().may_trace_any:
        cause = "a security policy or a user namespace denies the agent access"
    else:
        cause = "the agent would need root, or CAP_SYS_PTRACE and CAP_DAC_READ_SEARCH"
    return f"{plural(count, 'process')} that may be Python can't be listed: {cause}."
