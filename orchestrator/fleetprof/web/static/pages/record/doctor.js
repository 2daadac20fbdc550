// The "Check permissions" dialog: runs a capture's preflight checks on the node, without profiling.

import { get } from "../../lib/api.js";
import { element, prose } from "../../lib/dom.js";
import { dialog } from "../../lib/feedback.js";
import { status } from "../../lib/widgets.js";
import { printable } from "../../lib/text.js";

export async function showDoctor({ node_id, pid }) {
  const { ok, checks } = await get("doctor", { node_id, pid });
  const rows = checks.map((check) => [
    element("dt", {}, status(check.status, `${check.name}: ${check.status}`)),
    element("dd", {}, prose(printable(`${check.detail} ${check.remedy}`))),
  ]);
  const subject = pid ? `Pid ${pid} on ${node_id}` : node_id;
  dialog(`${subject} ${ok ? "can" : "can't"} be profiled`, element("dl", { class: "facts" }, rows));
}
