"""Makes the service's destinations, recorders and rules those of the chart's values."""

import json
import sys
from pathlib import Path

from fleetprof import Client, FleetprofError

# The APIs may still be starting.
_RETRY_SECONDS = 280


def configure(client: Client) -> None:
    here = Path(__file__).parent
    wanted, earlier = (json.loads((here / f"{name}.json").read_text()) for name in ("wanted", "earlier"))
    for number, destination in enumerate(wanted["destinations"]):
        files = (Path(f"/run/destinations/{number}/{name}") for name in ("url", "secret"))
        secrets = {file.name: file.read_text().strip() for file in files if file.exists()}
        url, secret = secrets.get("url", ""), secrets.get("secret")
        client.add_destination(
            destination["name"], url, format=destination.get("format"), secret=secret, replace=True
        )
    for recorder in wanted["recorders"]:
        client.add_recorder(**recorder, replace=True)
    client.apply_rules(wanted["rules"])
    # A destination can go only once nothing names it.
    for kind, existing, delete in (
        ("rules", client.rules, client.delete_rule),
        ("recorders", client.recorders, client.delete_recorder),
        ("destinations", client.destinations, client.delete_destination),
    ):
        before, now = ({each["name"] for each in values.get(kind, ())} for values in (earlier, wanted))
        for name in (before - now) & {each.name for each in existing()}:
            delete(name)


if __name__ == "__main__":
    try:
        with Client(retry_for=_RETRY_SECONDS) as service:
            configure(service)
    except FleetprofError as error:
        sys.exit(str(error))
