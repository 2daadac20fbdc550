"""The planted faults. A case's name is that of its view, task or job in shop/."""

from typing import NamedTuple


class Case(NamedTuple):
    name: str
    framework: str
    # The command for the symptom, as docs/cli.md advises: busy, slow, hung or growing.
    command: str
    # The function or rank that the first three lines must name.
    planted: str
    # Whether the program is installed in site-packages, as in most containers.
    installed: bool = False


# The rules were developed against these.
FIRST_HALF = (
    Case("n_plus_one", "django", "cpu", "serialize", installed=True),
    Case("slow_upstream", "django", "wall", "fetch_rates"),
    Case("lock_order", "django", "stacks", "refund_order"),
    Case("key_per_request", "fastapi", "cpu", "derive_key", installed=True),
    Case("unbounded_cache", "fastapi", "memory --leaks", "cache_page"),
    Case("quadratic_task", "celery", "cpu", "drop_duplicates", installed=True),
    Case("full_pipe", "celery", "stacks", "export_report"),
    Case("apply_by_row", "pandas", "cpu", "rowwise", installed=True),
    Case("flush_per_row", "sqlalchemy", "cpu", "import_orders"),
    Case("stuck_loader", "ddp", "stacks", "rank 3"),
    Case("lone_barrier", "ddp", "stacks", "rank 0"),
    Case("rank_never_started", "ddp", "stacks", "rank 2"),
)
# These were written after the rules were settled.
SECOND_HALF = (
    Case("backtracking", "django", "cpu", "check_coupon"),
    Case("coarse_lock", "django", "wall", "current_prices", installed=True),
    Case("blocking_call", "fastapi", "wall", "lookup_stock", installed=True),
    Case("lost_permit", "fastapi", "stacks", "charge_card"),
    Case("lock_at_fork", "celery", "stacks", "record_metric", installed=True),
    Case("concat_in_loop", "pandas", "cpu", "collect_days"),
    Case("cross_join", "pandas", "memory", "add_regions", installed=True),
    Case("lazy_loading", "sqlalchemy", "cpu", "customer_totals", installed=True),
    Case("leaked_sessions", "sqlalchemy", "stacks", "stream_orders"),
    Case("endless_retry", "ddp", "stacks", "rank 1"),
    Case("uneven_data", "ddp", "stacks", "rank 2"),
    Case("slow_rank", "ddp", "wall", "rank 3"),
)
CASES = FIRST_HALF + SECOND_HALF
