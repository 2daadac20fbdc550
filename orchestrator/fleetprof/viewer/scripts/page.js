// Starts the viewer in the html export, and keeps its state in the URL's fragment.

import { mount } from "./mount.js";
import { saveUrl } from "./state.js";

/** @param {string} id */
const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));
const stateInUrl = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
/** @param {Strings} state @param {boolean} isStep */
const putInUrl = (state, isStep) => saveUrl(`#${new URLSearchParams(state)}`, isStep);

/** @type {ProfileData | DiffData} */
const data = JSON.parse(byId("profile").textContent);
const options = { state: stateInUrl(), onStateChange: putInUrl };
const mounted = mount(byId("viewer"), data, options);
addEventListener("hashchange", () => mounted.setState(stateInUrl()));
