"""Every Redis key and channel. A name that ends in a colon is a prefix. Lua sees these as `K.NAME`.

Times are microseconds on Redis's own clock, so that the clocks of APIs and workers never matter.
"""

from rq.job import Job
from rq.queue import Queue
from rq.registry import StartedJobRegistry
from rq.worker import Worker

FORMAT_VERSION = 1

# String: the newest format of anything stored here.
FORMAT = "fleetprof:format"

# Hash, by id: a profile's or a batch's record. `StoredRecord` describes the fields.
RECORD = "fleetprof:record:"
# String, by id: the packed result.
RESULT = "fleetprof:result:"
# Sorted set, by "TYPE:TERM", as in "profile:kind=cpu": the positions ("CREATED:ID") of its records.
INDEX = "fleetprof:index:"
# String with a day's expiry, by token name and key: "FINGERPRINT:ID".
IDEMPOTENCY = "fleetprof:idempotency:"

# List, by batch id: its members' ids.
MEMBERS = "fleetprof:members:"
# String, by batch id, until all its members exist: JSON of the request's targets, and then of the plan.
PLAN = "fleetprof:plan:"
# Set: deleted batches whose members have yet to be deleted.
DELETED_BATCHES = "fleetprof:deleted_batches"
# Sorted set, by "TOKEN_NAME:GROUP:kept" or ":empty": a retention group's final records, by age.
GROUP = "fleetprof:group:"

# Sorted sets of ids, scored by time.
# Captures that a worker holds, by when the lease expires.
LEASES = "fleetprof:leases"
# Captures that no worker holds, by when they time out.
DEADLINES = "fleetprof:deadlines"
# Batches that don't have all their members yet, by when another API may take them over.
UNRESOLVED = "fleetprof:unresolved"
# Final records that aren't pinned, by when they expire. Here and in EVICTABLE, a batch covers its members.
EXPIRY = "fleetprof:expiry"
# Results that may be evicted, by when they were stored.
EVICTABLE = "fleetprof:evictable"
# Counter: the size of all results.
RESULT_BYTES = "fleetprof:result_bytes"

# Hash, by node id: `registration` (JSON, with the agent's secret), `instance`, `proof`, `stopped`, `seen`.
NODE = "fleetprof:node:"
# Sorted set: node ids, by when they were last seen.
NODES = "fleetprof:nodes"
# Hashes: a token's description by its SHA-256, and that hash by its name.
TOKENS = "fleetprof:tokens"
TOKEN_NAMES = "fleetprof:token_names"
# Strings with an expiry, by the SHA-256 of a cookie or of a link's code: a `sessions.Grant`.
# Under the same prefixes, by "of:" and a token's SHA-256: a list of that token's keys, newest first.
SESSION = "fleetprof:session:"
SIGN_IN_LINK = "fleetprof:sign_in_link:"
# Hash with an expiry, by "TYPE:ID" of an API, worker or agent: `vitals` (zlib of JSON) and `seen`.
VITALS = "fleetprof:vitals:"
# Sorted set: those names of the APIs and workers, by when they last reported.
PARTS = "fleetprof:parts"
# Set: the names of the rules. Hash, by name: a rule. `StoredRule` describes the fields.
RULES = "fleetprof:rules"
RULE = "fleetprof:rule:"
# Sorted sets, by a rule's name, scored by time: its last hour's firings, and the process_keys in cooldown.
RULE_FIRINGS = "fleetprof:rule_firings:"
RULE_COOLDOWNS = "fleetprof:rule_resting:"
# By a rule's name. Hash: the alerts that wait for it, as JSON by their keys. Sorted set: the keys of those
# that it has captured for, by when they were last repeated.
RULE_ALERTS = "fleetprof:rule_alerts:"
RULE_CAPTURED_ALERTS = "fleetprof:rule_captured_alerts:"
CAPTURED_ALERTS_KEPT = 10_000
# Sorted set: the labels (JSON) of the latest alerts that matched no rule, by time.
UNMATCHED_ALERTS = "fleetprof:unmatched_alerts"
# Set: the names of the destinations. Hash, by name: a destination. `StoredDestination` describes the fields.
DESTINATIONS = "fleetprof:destinations"
DESTINATION = "fleetprof:destination:"
# Sorted set: JSON of the captures whose answers have yet to become messages, by when to look at them again.
AWAITED = "fleetprof:awaited"
# By a destination's name. Hash: its waiting messages, as JSON by id. Sorted set: those ids, by when due.
MESSAGES = "fleetprof:messages:"
OUTBOX = "fleetprof:outbox:"
# Hash, by name: a recorder, as JSON that `StoredRecorder` describes.
RECORDERS = "fleetprof:recorders"
# String, once there has been a recorder: a random name by which agents know this store.
SERVICE_ID = "fleetprof:service_id"
# Stream: who did what, as JSON under `entry`.
AUDIT = "fleetprof:audit"
AUDIT_ENTRIES = 200_000
# String, present while captures are switched off: the name of the token that did it.
CAPTURES_OFF = "fleetprof:captures_off"
# String with an expiry, present while a worker is at its --max-in-flight.
WORKER_FULL = "fleetprof:worker_full"
# String with an expiry: the id of the leader, the one API that runs the sweep and the rules.
LEADER_LEASE = "fleetprof:upkeep"
# Never kept. Deleting it shows whether Redis accepts writes, and costs no disk or memory.
WRITE_PROBE = "fleetprof:write_probe"

# Channels. Polling finds the same changes a little later, so a lost message does no harm.
# The id of a record that became final or was deleted.
FINAL_CHANNEL = "fleetprof:final"
# Empty when there are new jobs, else the id of a running capture that should stop, or the prefix and the id
# of a batch whose members should.
WORK_CHANNEL = "fleetprof:work"
CANCELLED_BATCH = "cancelled_batch:"

# RQ's keys; see lua/rq.lua. Single requests have their own queue, which workers serve first.
SINGLE_QUEUE = "fleetprof"
BATCH_QUEUE = "fleetprof-batch"
RQ_JOB = Job.redis_job_namespace_prefix
RQ_QUEUE = Queue.redis_queue_namespace_prefix
RQ_QUEUES = Queue.redis_queues_keys
RQ_WORKER = Worker.redis_worker_namespace_prefix
RQ_STARTED = StartedJobRegistry.key_template.format("")
