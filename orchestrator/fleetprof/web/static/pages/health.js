// The health page: the service's problems first, then its statistics.

import { saveInUrl } from "../lib/address.js";
import { call, get } from "../lib/api.js";
import { div, element, fill, muted, refill } from "../lib/dom.js";
import { poll, problemBox } from "../lib/feedback.js";
import { isInUse } from "../lib/interaction.js";
import { bar, pageHead, status } from "../lib/widgets.js";
import { bytes, count, delay, plural, utc } from "../lib/text.js";
import { partsTable } from "./health/parts.js";
import { sparkline } from "./health/sparkline.js";

const REFRESH_SECONDS = 3;
const SILENT_SECONDS = 10;
const GROUPS = { apis: "APIs", workers: "Workers", agents: "Agents" };

export async function showHealth({ root, params, signal, setTitle }) {
  const [errorSlot, content] = ["slot", "page"].map((style) => div(style));
  let opened = params.part ?? "";
  let isStale = false;
  let health = await get("health", {}, signal);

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
      Object.entries(GROUPS).map(
        ([key, title]) => health[key].length > 0 && partsTable(title, health[key], { opened, onOpen }),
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
    // A service that hangs must not leave its last verdict standing either.
    const silence = setTimeout(onStale, SILENT_SECONDS * 1000);
    health = await call("GET", "health", { signal, retry: false }).finally(() => clearTimeout(silence));
    isStale = false;
    if (!isInUse(content)) draw();
  });
}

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
