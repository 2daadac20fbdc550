// The diff page: a comparison of two captures.

import { go, pageUrl } from "../lib/address.js";
import { get } from "../lib/api.js";
import { input, link, linkButton, muted } from "../lib/controls.js";
import { emptyState, loading, report } from "../lib/feedback.js";
import { kindName, printable } from "../lib/text.js";
import { actions, pageHead } from "../lib/widgets.js";
import { div, element, fill } from "../viewer/scripts/dom.js";
import { utc } from "../viewer/scripts/format.js";
import { subjectOf, targetOf } from "./record/description.js";
import { copyLink, exportMenu, mountViewer } from "./record/result.js";

/** @param {Page} page */
export async function showDiff({ root, params, signal, setTitle }) {
  const { base, new: newer, max_regression, app, ...state } = params;
  const query = { base, new: newer, max_regression, app };
  setTitle("Diff");
  if (!base || !newer) {
    const advice = ["Choose two captures of one kind in ", link("./history", "the history"), "."];
    return fill(root, pageHead("Diff"), div("fp-card", emptyState("Nothing to compare", advice)));
  }

  const limit = input({
    type: "number",
    class: "input short",
    min: 0,
    step: "any",
    value: max_regression ?? 5,
    onchange: () => go(pageUrl("diff", { ...query, max_regression: limit.value }), { replace: true }),
  });
  /** @param {string} id @param {string} label */
  const side = (id, label) => link(pageUrl(`profiles/${encodeURIComponent(id)}`), label);
  const swap = linkButton(pageUrl("diff", { ...query, base: newer, new: base }), "Swap");
  const answer = div("page", loading("Comparing…"));
  fill(
    root,
    div(
      "record-top",
      actions(side(base, "Base"), muted("→"), side(newer, "New"), swap, [
        element("label", { class: "option" }, muted("Allowed growth"), limit, muted("points")),
      ]),
      actions(
        copyLink(),
        exportMenu("diff", query, (format) => format.diff),
      ),
    ),
    answer,
  );
  try {
    const [data, ...records] = await Promise.all([
      /** @type {Promise<DiffData>} */ (get("diff", { ...query, format: "viewer" }, signal)),
      ...[base, newer].map((id) => recordOf(id, signal)),
    ]);
    data.title = `${kindName(records[0].kind)} diff`;
    data.sides = data.sides.map((text, side) =>
      text.replace(/ Id: \S+$/, "").replace(": ", () => `: ${describe(records[side])} · `),
    );
    mountViewer(answer, data, { state, kept: () => query, signal });
  } catch (error) {
    report(error, (box) => fill(answer, pageHead("Diff"), box));
  }
}

/**
 * A side may be a batch or a profile.
 * @param {string} id
 * @param {AbortSignal} signal
 * @returns {Promise<CaptureRecord>}
 */
async function recordOf(id, signal) {
  const { items } = await get("batches", { batch_id: id }, signal);
  return items[0] ?? get(`profiles/${encodeURIComponent(id)}`, {}, signal);
}

/** @param {CaptureRecord} record */
function describe(record) {
  const role = record.process?.labels.role;
  const parts = [targetOf(record), role && printable(role), subjectOf(record), utc(record.created_at)];
  return parts.filter(Boolean).join(" · ");
}
