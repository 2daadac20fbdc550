#!/usr/bin/env bash
# A nightly profile of a service, using only curl and jq. Saves the flame graph, and compares with the last run.
#   FLEETPROF_URL=... FLEETPROF_TOKEN=... nightly.sh MATCH [SECONDS]
set -euo pipefail

match=${1:?"give a part of the service's command line"}
seconds=${2:-60}

api() {
  # The token goes through a file descriptor, since anyone on the machine can read a command line.
  curl --silent --show-error --fail-with-body --retry 5 \
    --header @<(printf 'Authorization: Bearer %s' "$FLEETPROF_TOKEN") "${@:2}" "$FLEETPROF_URL/api/v1$1"
}

last=$(api /batches --get --data-urlencode "tag=nightly=$match" -d status=finished -d limit=1 | jq -r '.items[0].batch_id // empty')

request=$(jq -n --arg match "$match" --argjson seconds "$seconds" \
  '{kind: "cpu", duration: $seconds, selector: {match: $match}, sample: 20, tags: {nightly: $match}}')
# With a key, a retry can't start a second batch.
id=$(api /batches --header "Idempotency-Key: nightly-$(date +%s)-$$" --data "$request" | jq -r .batch_id)

while record=$(api "/batches/$id?wait=30"); [ "$(jq .finished_at <<<"$record")" = null ]; do :; done
if [ "$(jq .has_result <<<"$record")" != true ]; then
  jq -r '.error // {code: .status} | [.code, .detail, .remedy] | join(" ")' <<<"${record:-null}" >&2
  exit 1
fi

api "/batches/$id/result?format=html" --output "nightly-$(date +%F).html"
api "/batches/$id/result?format=text"
[ -z "$last" ] || api "/diff?base=$last&new=$id&format=text"
