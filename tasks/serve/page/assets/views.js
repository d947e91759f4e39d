// Brings each view to life when it is first shown, and unpacks those that the page holds compressed.

const packed = JSON.parse(document.getElementById("data").textContent);
const pageTitle = document.title;
const startedViews = new Map(); // each with its HTML from before that
const focusedLast = new Map(); // by fragment, so that Back returns to the link that was followed
let heat, packedViews;

function start(view) {
  if (startedViews.has(view)) return;
  startedViews.set(view, view.innerHTML);
  view.querySelectorAll(".listing[data-name]").forEach(foldListing);
  view.querySelectorAll(".rows td").forEach((cell) => cell.classList.toggle("unknown", cell.textContent === "–"));
  view.querySelectorAll(".chart:not(.comparison .chart)").forEach(addChart);
  view.querySelectorAll(".comparison").forEach(addComparison);
  view.querySelectorAll(".heat").forEach((card) => addHeat(card, heat));
}

function unpack(base64) {
  const bytes = Uint8Array.from(atob(base64), (letter) => letter.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

// As the templates wrote and escaped it; undefined if the page has no such view.
async function viewHtml(id) {
  const view = document.getElementById(id);
  if (view) return startedViews.get(view) ?? view.innerHTML;
  return (await (packedViews ??= unpack(packed.views)))[id];
}

async function route() {
  const id = location.hash.slice(1);
  const isView = id.includes("/");
  if (isView && !document.getElementById(id)) {
    const html = await viewHtml(id);
    if (id !== location.hash.slice(1)) return;
    const meant = !html && nodeMeantBy(id, heat);
    if (meant) return location.replace(`#${meant}`);
    const innerHTML = html ?? document.getElementById("absent").innerHTML;
    if (!document.getElementById(id)) document.querySelector("main").append(element("article", { className: "view", id, innerHTML }));
  }
  const view = document.getElementById(isView ? id : "overview");
  // Only a navigation makes a new element the :target.
  if (isView && !view.matches(":target")) location.replace(location.href);
  start(view);
  document.title = isView ? `${view.querySelector("h2").textContent} · ${pageTitle}` : pageTitle;
  // An entry of the history has a state only if it has been shown before.
  const returnTo = history.state && focusedLast.get(id);
  if (returnTo) returnTo.focus();
  else if (isView) Object.assign(view, { tabIndex: -1 }).focus({ preventScroll: true });
  history.replaceState("shown", "");
}

addEventListener("load", async () => {
  heat = decodeHeat(await unpack(packed.heat));
  document.documentElement.classList.add("has-scripts");
  start(document.getElementById("overview"));
  // The charts have now taken their room, so a link to a section can land on it.
  if (!history.state) document.querySelector("#overview :target")?.scrollIntoView();
  for (const type of ["click", "focusin"]) {
    const remember = ({ target }) => focusedLast.set(location.hash.slice(1), target.closest("a, .plot"));
    document.querySelector("main").addEventListener(type, remember);
  }
  addEventListener("hashchange", route);
  route();
});
