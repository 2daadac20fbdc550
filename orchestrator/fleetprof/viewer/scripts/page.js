// Starts the viewer in the html export, and keeps its state in the URL's fragment.

const stateInUrl = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
const putInUrl = (state, isStep) => viewer.state.saveUrl(`#${new URLSearchParams(state)}`, isStep);

const data = JSON.parse(document.getElementById("profile").textContent);
const options = { state: stateInUrl(), onStateChange: putInUrl };
const mounted = viewer.mount(document.getElementById("viewer"), data, options);
addEventListener("hashchange", () => mounted.setState(stateInUrl()));
