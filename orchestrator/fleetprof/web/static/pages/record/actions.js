// The buttons on a final record.

import { go, idOf, isBatch, pageUrl, recordPath } from "../../lib/address.js";
import { Problem, call } from "../../lib/api.js";
import { linkButton } from "../../lib/dom.js";
import { action, confirmed, toast } from "../../lib/feedback.js";
import { actions } from "../../lib/widgets.js";
import { plural } from "../../lib/text.js";
import { copyLink, exportMenu } from "./result.js";

/** `narrowing()` gives the parameters that the shown result was narrowed by. */
export function recordActions(record, service, narrowing, onChange) {
  const again = { again: idOf(record), of: isBatch(record) && "batches" };
  return actions(
    copyLink(),
    record.has_result && downloads(record, narrowing),
    record.has_result &&
      linkButton(pageUrl("history", { kind: record.kind, chosen: recordPath(record) }), "Compare"),
    service.mayCapture && linkButton(pageUrl("", again), "Run again"),
    service.mayManage && [pinButton(record, onChange), action({}, "Delete", () => remove(record))],
  );
}

function downloads(record, narrowing) {
  const isOffered = (format) => format.kinds.includes(record.kind) && !(format.attachment && isBatch(record));
  try {
    return exportMenu(`${recordPath(record)}/result`, narrowing(), isOffered);
  } catch (error) {
    // The page shows the invalid filter's error in place of the result.
    if (error instanceof Problem) return null;
    throw error;
  }
}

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

async function remove(record) {
  const what = `${record.pinned ? "pinned " : ""}${isBatch(record) ? "batch" : "profile"}`;
  const members = isBatch(record)
    ? ` This includes the results of its ${plural(record.total, "member")}.`
    : "";
  const consequence = `It will be permanently deleted for all users.${members}`;
  if (!(await confirmed(`Delete this ${what}?`, consequence, "Delete"))) return;
  await call("DELETE", recordPath(record));
  toast("Deleted.");
  go("./history", { replace: true });
}
