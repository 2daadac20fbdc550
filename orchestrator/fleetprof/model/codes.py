"""Every code that fleetprof reports. Scripts match on these, so none may be renamed or removed.

A reply can hold a code from a later version, which is why the models type their `code` fields as text.
"""

from enum import auto

from fleetprof.common.compat import StrEnum
from fleetprof.common.errors import BaseErrorCode

_LIST_PROCESSES = "List the node's Python processes with `fleetprof ps`, and use a pid from there."


class ErrorCode(BaseErrorCode):
    """Each row is the code, its HTTP status, and the remedy for an error that gives none of its own."""

    # The API refuses a request.
    INVALID_REQUEST = "invalid_request", 422
    UNAUTHORIZED = "unauthorized", 401
    FORBIDDEN = "forbidden", 403
    CAPTURES_DISABLED = "captures_disabled", 403
    NOT_FOUND = "not_found", 404
    UNKNOWN_NODE = "unknown_node", 404
    METHOD_NOT_ALLOWED = "method_not_allowed", 405
    NOT_READY = "not_ready", 409
    NO_RESULT = "no_result", 409, "Submit it again."
    IDEMPOTENCY_CONFLICT = "idempotency_conflict", 409, "Use a new key for each distinct request."
    NODE_CONFLICT = "node_conflict", 409
    UNSUPPORTED_DATA = "unsupported_data", 409
    UPGRADE_NEEDED = "upgrade_needed", 409, "Run one release of fleetprof on the APIs, workers and agents."
    RESULT_EVICTED = "result_evicted", 410
    TOO_LARGE = "too_large", 413
    OVERLOADED = "overloaded", 429
    INTERNAL_ERROR = "internal_error", 500, "Its log has the traceback. Please report it."
    DELIVERY_FAILED = "delivery_failed", 424, "Check the receiver, or replace the destination's URL."
    STORE_UNAVAILABLE = "store_unavailable", 503

    # A capture fails. Only the routes that wait for the capture, Ray's and pprof's, answer with the status.
    NO_SUCH_PROCESS = "no_such_process", 404, _LIST_PROCESSES
    NOT_PYTHON = "not_python", 422, _LIST_PROCESSES
    UNSUPPORTED_PYTHON = "unsupported_python", 422
    PERMISSION_DENIED = "permission_denied", 403
    TARGET_NOT_ALLOWED = "target_not_allowed", 403
    KIND_NOT_ALLOWED = "kind_not_allowed", 403
    TARGET_CHANGED = "target_changed", 409, _LIST_PROCESSES
    NOT_RECORDED = "not_recorded", 409
    TARGET_UNSAFE = "target_unsafe", 409
    RESULT_TOO_LARGE = "result_too_large", 413
    TOOL_MISSING = "tool_missing", 502
    MEMRAY_UNAVAILABLE = "memray_unavailable", 502
    PROFILER_FAILED = "profiler_failed", 502, "Try again."
    AGENT_UNREACHABLE = "agent_unreachable", 502
    AGENT_RESTARTED = "agent_restarted", 502, "Submit it again."
    RESULT_LOST = "result_lost", 502, "Submit it again."
    ATTACH_TIMEOUT = "attach_timeout", 504
    START_TIMEOUT = "start_timeout", 504

    # A batch has no members, or a rule can't fire.
    NO_MATCH = "no_match", None, "`fleetprof ps` lists what can be seen."
    NO_MEMORY_LIMIT = "no_memory_limit", None, "Give them one, or use the condition rss_growth."
    ALERT_UNMATCHED = (
        "alert_unmatched",
        None,
        "Correct the rule's selector or `map`. `fleetprof ps` shows labels.",
    )
    CAPPED = "capped", None, "Wait, or raise `max_per_hour`."

    # The client or the CLI fails by itself, or a service can't start.
    NO_SERVICE = "no_service", None, "Run `fleetprof up`, or set FLEETPROF_URL and FLEETPROF_TOKEN."
    SERVICE_UNREACHABLE = "service_unreachable"
    HOST_UNREACHABLE = "host_unreachable"
    WAIT_TIMEOUT = "wait_timeout", None, "It goes on. Wait again, or cancel it."
    INCOMPLETE = "incomplete"
    ALREADY_RUNNING = "already_running", None, "Use that one, or give another --data-dir."
    START_FAILED = "start_failed"
    CANNOT_LISTEN = "cannot_listen", None, "Give another --host or --port; port 0 picks a free one."
    NO_TOKEN = "no_token"


class WarningCode(StrEnum):
    """Something that limits a result's accuracy or coverage. An error's code can appear as a warning too."""

    # Any capture.
    ATTACHMENT_DROPPED = auto()
    CHILDREN_NOT_SHOWN = auto()
    DURATION_CAPPED = auto()
    ENDED_EARLY = auto()
    NATIVE_UNAVAILABLE = auto()
    TARGET_PAUSED = auto()
    PROCESS_SKIPPED = auto()
    STOPPED_EARLY = auto()
    TARGET_DIED = auto()
    TARGET_EXITED = auto()
    TARGET_STOPPED = auto()

    # Sampling.
    APPROXIMATE_SHARES = auto()
    FEW_SAMPLES = auto()
    GIL_DISABLED = auto()
    GIL_ONLY = auto()
    OVERCOUNTED = auto()
    PARTLY_RECORDED = auto()
    RATE_CAPPED = auto()
    SAMPLER_FALLBACK = auto()
    SAMPLING_ERRORS = auto()
    SAMPLING_LAG = auto()
    TARGET_SLOWED = auto()
    TASKS_NOT_SHOWN = auto()
    TORN_STACKS = auto()
    STACKS_FOLDED = auto()
    ORDER_LOST = auto()
    UNDERCOUNTED = auto()

    # Memory profiles.
    CAPTURE_TOO_LARGE = auto()
    STILL_TRACING = auto()
    TRACING_INTERRUPTED = auto()
    UNEXPLAINED_GROWTH = auto()

    # Heap censuses.
    HEAP_CHANGED = auto()
    HEAP_PARTIAL = auto()

    # Narrowed, merged and triggered results.
    APP_NOT_FOUND = auto()
    LAG_UNATTRIBUTED = auto()
    NARROWED = auto()
    SAMPLED = auto()
    STACKS_SHORTENED = auto()

    # Diffs.
    CROWDED_NODE = auto()
    DURATIONS_DIFFER = auto()
    PARTIAL = auto()
    PROCESS_COUNTS_DIFFER = auto()
    SAMPLING_DIFFERS = auto()

    # Lists of processes.
    MORE_WARNINGS = auto()
    PROCESSES_UNREADABLE = auto()


class FindingCode(StrEnum):
    """A conclusion drawn from a profile."""

    BUSY_CHILDREN = auto()
    COLLECTIVE_MISMATCH = auto()
    COMPILED_CODE = auto()
    NATIVE_FUNCTION = auto()
    SPINNING_THREADS = auto()
    RANKS_WAITING = auto()
    WAITS_FOR_DEVICE = auto()
    TRAINING_STEPS = auto()
    SLOW_RANK = auto()
    SHARED_SEGMENTS = auto()
    COPIED_PAGES = auto()
    DEVICE_MEMORY = auto()
    CPU_STARVED = auto()
    EXTERNAL_WAIT = auto()
    GC_PRESSURE = auto()
    GIL_CONTENTION = auto()
    GIL_HELD = auto()
    HANDLING_EXCEPTIONS = auto()
    HOT_FUNCTION = auto()
    IDLE = auto()
    LARGE_ALLOCATION = auto()
    LARGE_HOLDER = auto()
    LEAK = auto()
    LOCK_WAIT = auto()
    LOOP_BLOCKED = auto()
    LOOP_SPINNING = auto()
    MAIN_THREAD_FAILED = auto()
    MEMORY_ELSEWHERE = auto()
    MOSTLY_WAITING = auto()
    PARKED_THREADS = auto()
    POSSIBLE_DEADLOCK = auto()
    PROCESS_ENDED = auto()
    PROCESS_STOPPED = auto()
    REPEATED_STATEMENT = auto()
    SLOW_IMPORTS = auto()
    SLOW_REQUESTS = auto()
    TASKS_WAITING = auto()
    THREADS_WAITING = auto()
    WAITS_FOR_LOADER = auto()

    # Why a capture was taken, when no person asked for it.
    LAG = auto()
    RULE = auto()
    TRIGGER = auto()


class HealthCode(StrEnum):
    """A problem with the service itself. Each has a series in /metrics."""

    NO_WORKER = auto()
    NO_AGENT = auto()
    API_SILENT = auto()
    WORKER_SILENT = auto()
    AGENT_SILENT = auto()
    UPGRADE_NEEDED = auto()
    EVENT_LOOP_STALLED = auto()
    QUEUE_GROWING = auto()
    QUEUE_STUCK = auto()
    QUEUE_FULL = auto()
    CAPTURES_DISABLED = auto()
    RULE_FAILING = auto()
    RECORDER_FAILING = auto()
    ALERT_UNMATCHED = auto()
    DELIVERY_FAILING = auto()
    STORE_UNAVAILABLE = auto()
    STORE_NEARLY_FULL = auto()
    STORE_EVICTS = auto()
