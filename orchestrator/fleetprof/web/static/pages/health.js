// The health page: the service's problems first, then its statistics.

import { saveInUrl } from "../lib/address.js";
import { call, get } from "../lib/api.js";
import { muted, refill } from "../lib/controls.js";
import { poll, problemBox } from "../lib/feedback.js";
import { isInUse } from "../lib/interaction.js";
import { bar, pageHead, status } from "../lib/widgets.js";
import { div, element, fill } from "../viewer/scripts/dom.js";
import { bytes, count, delay, plural, utc } from "../viewer/scripts/format.js";
import { partsTable } from "./health/parts.js";
import { sparkline } from "./health/sparkline.js";

const REFRESH_SECONDS = 3;
const SILENT_SECONDS = 10;

/** @param {Page} page */
export async function showHealth({ root, params, signal, setTitle }) {
  const [errorSlot, content] = ["slot", "page"].map((style) => div(style));
  let opened = params.part ?? "";
  let isStale = false;
  let health = await get("health", {}, signal);

  /** @param {string} part */
  function onOpen(part) {
    opened = part;
    saveInUrl({ part });
    draw();
  }

  function draw() {
    const { problems, agents, agent_counts: counts } = health;
    const known = problems.length ? plural(problems.length, "problem") : "No problems";
    const verdict = isStale ? "No answer" : known;
    const unlisted = Object.values(counts).reduce((sum, number) => sum + number, 0) - agents.length;
    const asOf = `${isStale ? "The figures are from" : "as of"} ${utc(health.checked_at)}`;
    setTitle(problems.length || isStale ? `${verdict} · Health` : "Health");
    refill(
      content,
      pageHead("Health", status(isStale ? "error" : health.status, verdict), muted(asOf)),
      problems.map((problem) => problemBox(problem, problem.severity === "error" ? "error" : "warning")),
      div("tiles", tiles(health)),
      Object.entries({ APIs: health.apis, Workers: health.workers, Agents: agents }).map(
        ([title, parts]) => parts.length > 0 && partsTable(title, parts, { opened, onOpen }),
      ),
      unlisted > 0 &&
        muted(`${plural(unlisted, "more agent")} left out. Agents with problems are listed first.`),
    );
  }

  fill(root, errorSlot, content);
  draw();
  const onStale = () => {
    isStale = true;
    draw();
  };
  poll({ seconds: () => REFRESH_SECONDS, signal, errorSlot, onStale }, async () => {
    // If the service hangs, its last verdict is also marked as out of date.
    const silence = setTimeout(onStale, SILENT_SECONDS * 1000);
    health = await /** @type {Promise<api.Health>} */ (
      call("GET", "health", { signal, retry: false })
    ).finally(() => clearTimeout(silence));
    isStale = false;
    if (!isInUse(content)) draw();
  });
}

/** @param {string} title @param {string} figure @param {string} note @param {Child} [chart] */
function tile(title, figure, note, chart) {
  return element(
    "section",
    { class: "fp-card tile" },
    muted(title),
    element("strong", {}, figure),
    muted(note),
    chart,
  );
}

/** @param {api.Health} health */
function tiles({ queue, store, workers, agent_counts: agents }) {
  const working = workers.filter((worker) => worker.status === "online").length;
  const offline = ["silent", "stopped"]
    .filter((name) => agents[name])
    .map((name) => `${count(agents[name])} ${name}`);
  const waited =
    queue?.depth && queue.oldest_wait ? `the oldest for ${delay(queue.oldest_wait)}` : "none waiting";
  return [
    queue && tile("Queued", count(queue.depth), waited, sparkline(queue.recent, 5, count)),
    queue && tile("In flight", count(queue.in_flight), `on ${plural(working, "worker")}`),
    tile("Agents online", count(agents.online ?? 0), offline.join(", ") || "none missing"),
    store &&
      tile(
        "Results",
        bytes(store.result_bytes),
        `of ${bytes(store.budget_bytes)} · ${plural(store.profiles, "profile")}`,
        bar({ busy: store.result_bytes / store.budget_bytes }),
      ),
    store?.memory_bytes
      ? tile(
          "Redis memory",
          bytes(store.memory_bytes),
          store.max_memory_bytes ? `of ${bytes(store.max_memory_bytes)}` : "no limit is set",
          store.max_memory_bytes ? bar({ busy: store.memory_bytes / store.max_memory_bytes }) : null,
        )
      : null,
  ];
}
