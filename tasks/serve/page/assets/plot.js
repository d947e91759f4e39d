// What all charts share: the theme, the axes, the legend and the keyboard.

const DAY_MS = 86400000;
const PHONE = "(max-width: 760px)"; // as in the style sheets
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1], Home: [-Infinity, 0], End: [Infinity, 0] };

const color = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
// Plotly reads labels as HTML, and names come from users' files.
const label = (name) => name.replace(/[&<>%$]/g, (letter) => `&#${letter.charCodeAt(0)};`);
const clamped = (index, length) => Math.max(0, Math.min(index, length - 1));

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function legend(entries) {
  return element("ul", { className: "legend" }, ...entries.map(([name, swatch]) => {
    const item = element("li", {}, name);
    if (swatch) item.style.setProperty("--swatch", `var(--${swatch})`);
    return item;
  }));
}

function dateAxis(days, width) {
  const [first, last] = [days[0], days.at(-1)].map(Date.parse);
  const [span, nticks] = [(last - first) / DAY_MS, Math.max(3, Math.min(8, Math.floor(width / 90)))];
  return {
    type: "date", hoverformat: "%Y-%m-%d", tickformat: span > 200 ? "%b %Y" : "%b %-d", nticks, tickangle: 0,
    range: [first - DAY_MS / 2, last + DAY_MS / 2].map((time) => new Date(time).toISOString()),
    ...(span < 15 && { dtick: DAY_MS * Math.ceil((span + 1) / nticks), tick0: days[0] }),
  };
}

function draw(plot, traces, { xaxis, yaxis, ...layout }) {
  const axis = { fixedrange: true, zeroline: false, ticklabelstandoff: 4, gridcolor: color("line") };
  return Plotly.react(plot, traces, {
    width: plot.clientWidth, height: plot.clientHeight, margin: { l: 66, r: 16, t: 8, b: xaxis.title ? 40 : 24 },
    paper_bgcolor: color("card"), plot_bgcolor: color("card"), showlegend: false,
    font: { family: getComputedStyle(document.body).fontFamily, size: 12, color: color("muted") },
    barmode: "stack", hovermode: "x unified",
    hoverlabel: { bgcolor: color("card"), font: { color: color("ink") }, namelength: -1 },
    xaxis: { ...axis, showgrid: false, ...xaxis },
    yaxis: { ...axis, rangemode: "tozero", ...yaxis },
    ...layout,
  }, { displayModeBar: false });
}

// Drawing is slow, so a plot is painted only near the screen, and again only for another size or theme.
function keepPainted(plot, paint) {
  const dark = matchMedia("(prefers-color-scheme: dark)");
  let [isNear, painted] = [false, ""];
  const update = (isForced) => {
    const wanted = [plot.clientWidth, plot.clientHeight, dark.matches].join();
    if (!plot.clientWidth || wanted === painted || !(isNear || isForced)) return;
    painted = wanted;
    paint();
  };
  new IntersectionObserver((seen) => {
    isNear = seen.at(-1).isIntersecting;
    update();
  }, { rootMargin: "200px" }).observe(plot);
  new ResizeObserver(() => requestAnimationFrame(() => update())).observe(plot);
  dark.addEventListener("change", () => update());
  addEventListener("beforeprint", () => update(true));
  plot.addEventListener("focus", () => update(true));
  return () => {
    painted = "";
    update();
  };
}

// `move` takes an arrow key's step and `point` a place of the pointer. Both return what is there, for the line
// under the plot. On a phone that line stands in for the tooltip, which would cover the chart.
function newPlot(title, { paint, move, point, open }) {
  const readout = element("div", { className: "readout", role: "status" });
  const plot = element("div", { className: "plot", tabIndex: 0, role: "application", ariaRoleDescription: "chart", ariaLabel: title });
  const repaint = keepPainted(plot, () => {
    const isNew = !plot.data;
    paint();
    if (!isNew) return;
    const read = ({ points }) => readout.replaceChildren(...point(points[0]));
    plot.on("plotly_hover", read);
    plot.on("plotly_click", (event) => {
      read(event);
      plot.focus({ preventScroll: true });
      if (!matchMedia(PHONE).matches) open?.();
    });
  });
  plot.classList.toggle("leads", Boolean(open));
  plot.onfocus = () => readout.textContent || (readout.textContent = "The arrow keys move through the values.");
  plot.onblur = () => plot.data && Plotly.Fx.unhover(plot);
  plot.onkeydown = (event) => {
    if (event.key === "Enter") open?.();
    if (!ARROWS[event.key] || event.altKey || event.metaKey || !plot.data) return;
    event.preventDefault();
    readout.replaceChildren(...move(...ARROWS[event.key]));
  };
  return { plot, readout, repaint };
}
