// The recorders page. A recorder has the agents keep the recent past of some processes.

import { go, pageUrl, recordPath } from "../lib/address.js";
import { getAllPages, randomKey, submit } from "../lib/api.js";
import { checkbox, input, link, muted, prose, slot } from "../lib/controls.js";
import { action, emptyState, poll, problemBox } from "../lib/feedback.js";
import { nameFields } from "../lib/forms.js";
import { isInUse } from "../lib/interaction.js";
import { NEW_RECORDER } from "../lib/tables.js";
import { printable, selectorText } from "../lib/text.js";
import { actions, card, facts, pageHead, when } from "../lib/widgets.js";
import { div, element, fill } from "../viewer/scripts/dom.js";
import { duration, plural } from "../viewer/scripts/format.js";
import { targetOf } from "./record/description.js";
import { createEditableList } from "./rules/editable-list.js";
import { createForm, fieldRow } from "./rules/form.js";
import { createNotifyFields } from "./rules/notify-fields.js";
import { createSelectorFields } from "./rules/selector-fields.js";

const REFRESH_SECONDS = 3;
const LOOK_BACK_SECONDS = 300;

/** @param {Page} page */
export async function showRecorders({ root, signal, service, setTitle }) {
  const errorSlot = slot();
  const recorders = createEditableList("recorder", {
    style: "rules",
    card: (recorder, buttons) => recorderCard(recorder, service, buttons),
    empty: () => whenEmpty(service),
    async form(recorder, onClose) {
      const names = (await getAllPages("destinations", {}, signal)).items.map((each) => each.name);
      return createRecorderForm(recorder, names, onClose);
    },
    onDelete: "The nodes drop what it has recorded. Stored profiles are kept.",
    signal,
  });

  setTitle("Recorders");
  await recorders.load();
  const add = service.isAdmin && actions(recorders.addButton({ class: "primary" }));
  const head = pageHead("Recorders", muted("The recent past of processes"), add);
  fill(root, head, errorSlot, recorders.editor, recorders.list);
  poll(
    { seconds: () => REFRESH_SECONDS, signal, errorSlot },
    () => isInUse(recorders.list) || recorders.load(),
  );
}

/** @param {Service} service */
function whenEmpty(service) {
  const state = emptyState(
    "No recorders yet",
    "A recorder lets you profile a spike after it has passed, and see what a process did before it died.",
    prose(service.isAdmin ? "Its agents need `--allow-recording`." : "An admin adds them here."),
  );
  return div("fp-card", state);
}

/** @param {Recorder} recorder @param {Service} service @param {CardButtons} buttons */
function recorderCard(
  { name, selector, keep, native, notify, state, updated_at, updated_by },
  service,
  { edit, remove },
) {
  const last = Math.min(keep, LOOK_BACK_SECONDS);
  const lookBack = action({ "data-key": `look-${name}` }, `Show the last ${duration(last)}`, async () => {
    go(pageUrl(recordPath(await submit("batches", { kind: "cpu", selector, last }, randomKey()))));
  });
  const deaths = {
    class: "button",
    href: pageUrl("history", { tag: `recorder=${name}` }),
    "data-key": `of-${name}`,
  };
  const mayLookBack = service.mayCapture && service.allowsKind("cpu") && state?.processes !== 0;
  return card(
    div("page-head", [
      element("h2", {}, name),
      actions(
        mayLookBack && lookBack,
        element("a", deaths, "Show deaths"),
        service.isAdmin && [edit, remove],
      ),
    ]),
    state?.problem ? problemBox(state.problem, "warning") : null,
    facts({
      Selector: selectorText(selector),
      Keeps: duration(keep),
      "Native frames": native && "yes",
      Notifies: notify.join(", "),
      Recording: state && recordingText(state),
      "Last deaths":
        state && (state.last_deaths.length ? state.last_deaths.map(deathLine) : muted("none stored")),
      "Crash loop": state?.exits_capped && `${plural(state.exits_capped, "death")} not stored`,
      Changed: [when(updated_at), ` by ${updated_by}`],
    }),
  );
}

/** @param {api.Death} death */
function deathLine(death) {
  const page = link(pageUrl(recordPath(death)), targetOf(death));
  return div("death", page, " ", muted(when(death.time)), div("cause", printable(death.detail)));
}

/** @param {api.RecorderState} state */
function recordingText({ processes, nodes, rate }) {
  if (!processes) return muted("no process now");
  const where = `${plural(processes, "process")} on ${plural(nodes, "node")}`;
  return rate === null ? where : `${where}, at ${rate.toFixed(0)} Hz`;
}

/**
 * `recorder` is null for a new one. `destinations` are names.
 * @param {Recorder | null} recorder
 * @param {string[]} destinations
 * @param {OnClose<Recorder>} onClose
 */
function createRecorderForm(recorder, destinations, onClose) {
  const notify = createNotifyFields(destinations, recorder?.notify);
  const keep = input({ required: "", value: duration((recorder ?? NEW_RECORDER).keep) });
  const selector = createSelectorFields(recorder?.selector);
  const native = checkbox({}, recorder?.native);
  nameFields({ keep, native });
  const read = () => ({
    keep: keep.value.trim(),
    native: native.checked,
    selector: selector.value(),
    notify: notify.value(),
  });
  /** @param {Recorder} recorder */
  const specOf = ({ state, updated_at, updated_by, ...spec }) => spec;
  const rows = [selector.root, fieldRow({ Keep: keep, "Native frames": native }), notify.root];
  return createForm("recorder", recorder, { example: "web", rows, read, specOf, onClose });
}
