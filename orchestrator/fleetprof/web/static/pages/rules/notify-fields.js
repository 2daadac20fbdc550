// The destinations of a rule or a recorder: a select box for each, and an empty one while more can be added.

import { field, LABELS, refill, select } from "../../lib/controls.js";
import { nameFields } from "../../lib/forms.js";
import { MAX_NOTIFIED } from "../../lib/tables.js";
import { div } from "../../viewer/scripts/dom.js";

/** @param {string[]} destinations @param {string[]} initial */
export function createNotifyFields(destinations, initial = []) {
  const root = div("fields");
  const names = [...new Set([...destinations, ...initial])];
  const value = () => [...root.querySelectorAll("select")].map((list) => list.value).filter(Boolean);

  /** @param {string[]} chosen */
  function draw(chosen) {
    const hasRoom = !chosen.length || chosen.length < Math.min(names.length, MAX_NOTIFIED);
    const fields = [...chosen, ...(hasRoom ? [""] : [])].map((name, index) => {
      const free = names.filter((each) => each === name || !chosen.includes(each));
      const choices = { "": "Nobody", ...Object.fromEntries(free.map((each) => [each, each])) };
      const list = select({ "data-key": `notify-${index}`, onchange: () => draw(value()) }, choices, name);
      if (!index) nameFields({ notify: list });
      return field(index ? "And also" : LABELS.notify, list);
    });
    refill(root, fields);
  }

  draw(initial);
  return { root, value };
}
