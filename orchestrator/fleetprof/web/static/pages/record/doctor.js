// The "Check permissions" dialog: runs a capture's preflight checks on the node, without profiling.

import { get } from "../../lib/api.js";
import { prose } from "../../lib/controls.js";
import { dialog } from "../../lib/feedback.js";
import { printable } from "../../lib/text.js";
import { status } from "../../lib/widgets.js";
import { element } from "../../viewer/scripts/dom.js";

/**
 * `needs` are the kind and the options that the capture would have.
 * @param {{node_id: string, pid: number | null}} target
 * @param {string[]} needs
 */
export async function showDoctor({ node_id, pid }, needs) {
  const { ok, checks } = await get("doctor", { node_id, pid, needs });
  const rows = checks.map((check) => [
    element("dt", {}, status(check.status, `${check.name}: ${check.status}`)),
    element("dd", {}, prose(printable(`${check.detail} ${check.remedy}`))),
  ]);
  const subject = pid ? `Pid ${pid} on ${node_id}` : node_id;
  const limits = ok && checks.some((check) => check.status === "warning") ? ", with limits" : "";
  const onlyThisWay = checks.every((check) => check.status !== "failed" || needs.includes(check.name));
  const verdict = ok ? `can be profiled${limits}` : `can't be profiled${onlyThisWay ? " this way" : ""}`;
  dialog(`${subject} ${verdict}`, element("dl", { class: "facts" }, rows));
}
