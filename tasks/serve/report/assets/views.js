// Brings each view to life when it is first shown, and unpacks those that the page holds compressed.

const data = JSON.parse(document.getElementById("data").textContent);
const heat = data.heat && decodeHeat(data.heat);
const [started, reportTitle] = [new WeakSet(), document.title];
let packedViews;

function start(view) {
  if (started.has(view)) return;
  started.add(view);
  view.querySelectorAll(".listing").forEach(foldListing);
  view.querySelectorAll(".chart").forEach(addChart);
  view.querySelectorAll(".heat").forEach((card) => addHeat(card, heat));
}

function unpack(base64) {
  const bytes = Uint8Array.from(atob(base64), (letter) => letter.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

async function addView(id) {
  const views = await (packedViews ??= data.views ? unpack(data.views) : {});
  if (document.getElementById(id)) return;
  // The templates escaped this HTML, as they did the rest of the page.
  const innerHTML = views[id] ?? document.getElementById("absent").innerHTML;
  document.querySelector("main").append(element("article", { className: "view", id, innerHTML }));
}

async function route() {
  const id = location.hash.slice(1);
  const isView = id.includes("/");
  if (isView && !document.getElementById(id)) await addView(id);
  if (id !== location.hash.slice(1)) return;
  const view = document.getElementById(isView ? id : "overview");
  // Only a navigation makes a new element the :target.
  if (isView && !view.matches(":target")) location.replace(location.href);
  start(view);
  document.title = isView ? `${view.querySelector("h2").textContent} · ${reportTitle}` : reportTitle;
  if (isView) Object.assign(view, { tabIndex: -1 }).focus({ preventScroll: true });
}

document.documentElement.classList.add("has-scripts");
addEventListener("hashchange", route);
// Charts take their room now, so that a link to a section lands on it.
start(document.getElementById("overview"));
addEventListener("load", route);
