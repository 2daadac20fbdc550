"""Faults that were written without sight of the rules. Their programs are in shop/held_out/.

Once a rule has been changed to pass one of these, move it to `KNOWN`.
"""

from benchmarks.answers.cases import BLOCKED_LOOP, BUSY, DEADLOCK, WAITING, Case

_GIL = BUSY | WAITING | {"gil_held"}
_SPINNING = BUSY | {"loop_spinning"}
_STOPPED = WAITING | {"process_stopped"}

HELD_OUT = (
    Case("long_polls_in_pool", "flask", "stacks", "follow_changes", WAITING),
    Case("remote_log_handler", "flask", "wall --fold-idle", "emit", WAITING, installed=True),
    Case("nested_submit", "flask", "stacks", "build_panel", DEADLOCK),
    Case("huge_factorial", "flask", "stacks", "count_orderings", _GIL, installed=True),
    Case("open_stdin", "flask", "stacks", "run_converter", DEADLOCK),
    Case("second_connection", "flask", "stacks", "next_invoice_number", DEADLOCK),
    Case("full_connector", "aiohttp", "stacks", "notify_partner", WAITING),
    Case("full_executor", "aiohttp", "stacks", "look_up_country", WAITING, installed=True),
    Case("zero_sleep", "aiohttp", "cpu", "reload_settings", _SPINNING),
    Case("dead_consumer", "aiohttp", "stacks", "record_click|store_clicks", DEADLOCK),
    Case("slowest_mirror", "aiohttp", "wall --tasks", "ask_mirror", WAITING),
    Case("locked_sqlite", "gevent", "wall --tasks", "save_visit", BLOCKED_LOOP | WAITING, installed=True),
    Case("full_greenlet_pool", "gevent", "stacks", "deliver_webhook", WAITING),
    Case("work_in_children", "stdlib", "cpu", "child|children", frozenset({"busy_children", "idle"})),
    Case("unread_stderr", "stdlib", "stacks", "run_migration", DEADLOCK, installed=True),
    Case("missed_task_done", "stdlib", "stacks", "import_file|load_rows", DEADLOCK),
    Case("lock_in_signal_handler", "stdlib", "stacks", "report_progress", DEADLOCK),
    Case("thread_at_import", "stdlib", "stacks", "fill_rates", DEADLOCK),
    Case("uncommitted_write", "stdlib", "stacks --repeat 3", "post_entry", WAITING),
    Case("suspended_child", "stdlib", "stacks --subprocesses", "stopped", _STOPPED),
)
