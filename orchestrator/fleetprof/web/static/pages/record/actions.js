// The buttons on a final record.

import { go, idOf, isBatch, lastHistoryUrl, pageUrl, recordPath } from "../../lib/address.js";
import { call, getAllPages, Problem } from "../../lib/api.js";
import { linkButton } from "../../lib/controls.js";
import { action, confirmed, toast } from "../../lib/feedback.js";
import { actions } from "../../lib/widgets.js";
import { plural } from "../../viewer/scripts/format.js";
import { againUrl } from "./next-steps.js";
import { copyLink, exportMenu } from "./result.js";

/**
 * `narrowing()` gives the parameters that the shown result was narrowed by.
 * @param {CaptureRecord} record
 * @param {Service} service
 * @param {() => Params} narrowing
 * @param {(record: CaptureRecord) => void} onChange
 */
export function recordActions(record, service, narrowing, onChange) {
  return actions(
    copyLink(),
    record.has_result && downloads(record, narrowing),
    record.has_result &&
      linkButton(pageUrl("history", { kind: record.kind, chosen: recordPath(record) }), "Compare"),
    service.mayCapture && linkButton(againUrl(record), "Run again"),
    service.mayManage && [pinButton(record, onChange), action({}, "Delete", () => remove(record))],
  );
}

/** @param {CaptureRecord} record @param {() => Params} narrowing */
function downloads(record, narrowing) {
  /** @param {{kinds: string[], attachment: boolean}} format */
  const isOffered = (format) => format.kinds.includes(record.kind) && !(format.attachment && isBatch(record));
  try {
    return exportMenu(`${recordPath(record)}/result`, narrowing(), isOffered);
  } catch (error) {
    // The page shows the invalid filter's error in place of the result.
    if (error instanceof Problem) return null;
    throw error;
  }
}

/**
 * @param {CaptureRecord} record
 * @param {(record: CaptureRecord) => void} onChange
 * @param {Attributes} attributes
 */
export function pinButton(record, onChange, attributes = {}) {
  const title = "A pinned result never expires, and is never evicted";
  const about = {
    "aria-pressed": String(record.pinned),
    "data-key": `pin-${idOf(record)}`,
    title,
    ...attributes,
  };
  return action(about, record.pinned ? "Pinned" : "Pin", async () =>
    onChange(await call(record.pinned ? "DELETE" : "PUT", `${recordPath(record)}/pin`)),
  );
}

/** @param {CaptureRecord} record */
async function remove(record) {
  const what = `${record.pinned ? "pinned " : ""}${isBatch(record) ? "batch" : "profile"}`;
  const consequence = `It will be permanently deleted for all users. ${await effectOnOthers(record)}`;
  if (!(await confirmed(`Delete this ${what}?`, consequence, "Delete"))) return;
  await call("DELETE", recordPath(record));
  toast("Deleted.");
  go(lastHistoryUrl(), { replace: true });
}

/** @param {CaptureRecord} record */
async function effectOnOthers(record) {
  if (!record.batch_id) return "";
  if (!isBatch(record)) {
    return `It is a member of a ${record.batch_pinned ? "pinned " : ""}batch, whose result will then lack it.`;
  }
  const query = { batch_id: record.batch_id, pinned: true, fields: "pid", limit: 1000 };
  const pinned = (await getAllPages("profiles", query)).items.length;
  return pinned
    ? `This includes its members, except for ${plural(pinned, "pinned member")}, which the history keeps.`
    : `This includes the results of its ${plural(record.total, "member")}.`;
}
