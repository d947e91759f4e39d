"use strict";

const figures = JSON.parse(document.getElementById("figures").textContent);

const [BLUE, SKY, AMBER, RED, GREY, GREEN] = ["#2f6db5", "#9ec3e6", "#f0b13c", "#c5372c", "#aab3bf", "#3f9c86"];
const LINES = [BLUE, "#e07b28", GREEN, "#9560b8", RED, "#8a6d4b", "#d673ad", "#66717f"];
const NODE_STATES = [
  ["No report", "#ffffff"],
  ["No verdict", "#e6e9ee"],
  ["Healthy", "#bfe0d6"],
  ["Unbalanced job", "#a9b4e6"],
  ["Bad nccl-tests", AMBER],
  ["Straggler", "#e8694f"],
  ["Straggler, confirmed by a second job or test", "#9c1c1c"],
];
const RANK_PARTS = [
  ["Compute", BLUE, (rank) => rank.compute_ns],
  ["Communication", SKY, (rank) => rank.comm_ns - rank.wait_ns],
  ["Waiting for others", AMBER, (rank) => rank.wait_ns],
];
const NODES_A_PAGE = 20;
const DAY_MS = 86400000;

// Plotly reads labels as HTML, and names come from users' files.
const label = (name, length = 32) => {
  const letters = [...String(name)];
  const shown = letters.length > length ? ["…", ...letters.slice(1 - length)] : letters;
  return shown.join("").replace(/[&<>%$]/g, (letter) => `&#${letter.charCodeAt(0)};`);
};
const column = (rows, name) => rows.map((row) => row[name]);

function unitFor(largest, metric) {
  const scales = metric.endsWith("_ns") ? [["s", 1e9], ["ms", 1e6], ["µs", 1e3], ["ns", 1]]
    : metric.endsWith("_bytes") ? [["GB", 1e9], ["MB", 1e6], ["kB", 1e3], ["B", 1]]
    : metric.endsWith("_gbps") ? [["GB/s", 1]] : [["%", 0.01]];
  const [name, size] = scales.find(([, size]) => largest >= size) ?? scales.at(-1);
  return { of: (value) => (value === null ? null : value / size), axis: { ticksuffix: ` ${name}`, hoverformat: ".4~r" } };
}

function dateAxis(days) {
  const times = days.map(Date.parse);
  const [first, last] = [Math.min(...times), Math.max(...times)];
  const span = (last - first) / DAY_MS;
  const margin = DAY_MS * Math.max(0.6, span / 60);
  return {
    type: "date", hoverformat: "%Y-%m-%d", tickformat: span > 200 ? "%b %Y" : "%b %-d", nticks: 8,
    range: [first - margin, last + margin].map((time) => new Date(time).toISOString()),
    ...(span < 8 && { dtick: DAY_MS * Math.ceil((span + 1) / 4), tick0: days[0] }),
  };
}

function draw(element, traces, { xaxis, yaxis, ...layout }) {
  const axis = { automargin: true, fixedrange: true, zeroline: false, ticklabelstandoff: 4, gridcolor: "#edf0f4" };
  return Plotly.react(element, traces, {
    margin: { l: 8, r: 8, t: 8, b: 8 },
    font: { family: getComputedStyle(document.body).fontFamily, size: 12, color: "#5b6675" },
    legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom", traceorder: "normal" },
    barmode: "stack", hovermode: "x unified", hoverlabel: { bgcolor: "#fff", namelength: -1 },
    xaxis: { ...axis, showgrid: false, ...xaxis },
    yaxis: { ...axis, rangemode: "tozero", ...yaxis },
    ...layout,
  }, { displayModeBar: false, responsive: true });
}

const bars = (name, color, x, y) => ({ type: "bar", name, x, y, marker: { color } });

function addToLegend(legend, textContent, color) {
  legend.appendChild(Object.assign(document.createElement("li"), { textContent })).style.setProperty("--swatch", color);
}

function drawHeatPage(element, heat, layers, rows) {
  const width = heat.days.length;
  const cells = (read) => rows.map((row) => heat.days.map((day, index) => read(row * width + index, row, day)));
  const share = (name, code) => (code ? `<br>${name}: ${code - 1}%` : "");
  const steps = NODE_STATES.flatMap(([, color], state) => [state, state + 1].map((end) => [end / NODE_STATES.length, color]));
  const ticks = [...heat.days.keys()].filter((index) => (width - 1 - index) % Math.ceil(width / 8) === 0);
  const height = 44 + 20 * Math.min(heat.nodes.length, NODES_A_PAGE);
  element.style.height = `${height}px`;
  draw(element, [{
    type: "heatmap", z: cells((cell) => layers.state[cell]), zmin: -0.5, zmax: NODE_STATES.length - 0.5,
    colorscale: steps, showscale: false, xgap: width > 120 ? 0 : 2, ygap: 2, hoverinfo: "text",
    text: cells((cell, row, day) => `<b>${label(heat.nodes[row], 80)}</b>, ${day}<br>${NODE_STATES[layers.state[cell]][0]}`
      + share("Worst lateness", layers.late[cell]) + share("Bandwidth against peers", layers.bandwidth[cell])),
  }], {
    height, hovermode: "closest", margin: { l: 8, r: 36, t: 8, b: 8 },
    xaxis: { tickvals: ticks, ticktext: ticks.map((index) => heat.days[index]), range: [-0.5, Math.max(width, 8) - 0.5] },
    yaxis: {
      tickvals: [...rows.keys()], ticktext: rows.map((row) => `${label(heat.nodes[row])} `), showgrid: false,
      range: [Math.min(heat.nodes.length, NODES_A_PAGE) - 0.5, -0.5],
    },
  });
}

const charts = {
  heat(element) {
    const heat = figures.heat;
    const [legend, pager, filter, back, next, position] = ["legend", "pager", "filter", "back", "next", "page"]
      .map((name) => document.getElementById(`node-${name}`));
    const layers = Object.fromEntries(["state", "late", "bandwidth"]
      .map((name) => [name, Uint8Array.from(atob(heat[name]), (letter) => letter.charCodeAt(0))]));
    for (const [name, color] of NODE_STATES.filter((_, state) => state && layers.state.includes(state))) {
      addToLegend(legend, name, color);
    }
    const show = (start) => {
      const wanted = filter.value.trim().toLowerCase();
      const rows = [...heat.nodes.keys()].filter((row) => heat.nodes[row].toLowerCase().includes(wanted));
      const end = Math.min(start + NODES_A_PAGE, rows.length);
      position.textContent = rows.length ? `${start + 1}–${end} of ${rows.length.toLocaleString("en")}` : "No such node";
      Object.assign(back, { disabled: !start, onclick: () => show(start - NODES_A_PAGE) });
      Object.assign(next, { disabled: end === rows.length, onclick: () => show(end) });
      drawHeatPage(element, heat, layers, rows.slice(start, end));
    };
    pager.hidden = heat.nodes.length <= NODES_A_PAGE;
    filter.oninput = () => show(0);
    show(0);
  },

  runs(element, index) {
    const { ranks, method } = figures.runs[index];
    const total = (rank) => rank.compute_ns + rank.comm_ns;
    // In summaries the ranks may cover different numbers of steps, so only shares compare.
    const isTimeline = method === "timeline";
    const unit = unitFor(Math.max(...ranks.map(total)), isTimeline ? "total_ns" : "share");
    const x = ranks.map((rank) => `Rank ${rank.rank}${rank.node === null ? "" : ` on ${label(rank.node)}`}`);
    const part = ([name, color, time]) =>
      bars(name, color, x, ranks.map((rank) => unit.of(isTimeline ? time(rank) : time(rank) / total(rank))));
    const tick = (rank) => {
      const text = ranks.length > 8 || rank.node === null ? rank.rank : `${rank.rank}<br>${label(rank.node, Math.floor(48 / ranks.length))}`;
      return rank.is_straggler ? `<span style="color:${RED}"><b>${text}</b></span>` : String(text);
    };
    draw(element, RANK_PARTS.map(part), {
      showlegend: false,
      xaxis: { tickvals: x, ticktext: ranks.map(tick), tickfont: { size: ranks.length > 16 ? 10 : 12 } },
      yaxis: { ...unit.axis, title: { text: isTimeline ? "Kernel time" : "Share of kernel time", font: { size: 12 } } },
      annotations: ranks.flatMap((rank, place) => rank.is_straggler ? [{
        x: place, y: unit.of(isTimeline ? total(rank) : 1), yanchor: "bottom", text: "▼", font: { color: RED }, showarrow: false,
      }] : []),
    });
  },

  regressions(element, index) {
    const { days, metric, baseline } = figures.regressions[index];
    const unit = unitFor(Math.max(...column(days, "value")), metric);
    const x = column(days, "run_date");
    draw(element, [
      { name: "Median run", x, y: column(days, "value").map(unit.of), line: { color: BLUE, width: 1.5 }, marker: { size: 4 },
        mode: days.length > 60 ? "lines" : "lines+markers" },
      { name: "Flagged", x, y: column(days, "flagged").map(unit.of), mode: "markers", marker: { color: RED, size: 7 } },
    ], {
      showlegend: false, xaxis: { ...dateAxis(x), nticks: 5 }, yaxis: unit.axis,
      shapes: [{ type: "line", xref: "paper", x0: 0, x1: 1, y0: unit.of(baseline), y1: unit.of(baseline),
        layer: "below", line: { color: GREY, width: 1.5, dash: "dash" } }],
    });
  },

  allreduces(element, isTime) {
    const jobs = figures.allreduces;
    const metric = isTime ? "mean_ns" : "within_cv";
    const values = jobs.flatMap((job) => job[metric]);
    const unit = unitFor(Math.max(...values), metric);
    const isWide = isTime && Math.max(...values) > 30 * Math.min(...values);
    draw(element, jobs.map((job, index) => ({
      name: label(job.job),
      x: job.run_date, y: job[metric].map(unit.of), mode: "lines+markers", line: { color: LINES[index], width: 1.5 },
      marker: {
        symbol: job.has_outlier.map((has) => (has ? "x" : "circle")), line: { width: 0 }, opacity: 1,
        size: job.has_outlier.map((has) => (has ? 9 : job.run_date.length > 60 ? 0 : 5)),
      },
    })), {
      showlegend: false, xaxis: dateAxis(jobs.flatMap((job) => job.run_date)),
      yaxis: { ...unit.axis, ...(isWide && { type: "log", dtick: 1, tickformat: "~r" }) },
    });
  },

  models(element, index) {
    const model = figures.models[index];
    const parts = [["Attention", "attention", BLUE], ["MLP", "mlp", GREEN], ["Norm", "norm", AMBER], ["Other", "other", GREY]]
      .map(([name, part, color]) => [name, color, model[`${part}_bytes`]]).filter(([, , sizes]) => sizes.some(Boolean));
    const unit = unitFor(Math.max(...parts.flatMap(([, , sizes]) => sizes)), "size_bytes");
    const x = model.layer_index.map((layer, place) => `${model.tower_count > 1 ? label(model.tower[place] ?? "", 80) : ""} ${layer}`);
    draw(element, parts.map(([name, color, sizes]) => bars(name, color, x, sizes.map(unit.of))), {
      showlegend: true, bargap: 0.12, yaxis: unit.axis,
      xaxis: { type: "category", nticks: model.tower_count > 1 ? 4 : 16, title: { text: "Layer", font: { size: 12 } } },
    });
  },

  files(element) {
    const colors = { ok: "#8fc9b9", duplicate: SKY, unrecognized: "#d5dae1", empty: GREY, partial: AMBER, failed: RED };
    const traces = Object.entries(colors).map(([status, color]) => {
      const rows = figures.files.filter((row) => row.status === status);
      return { ...bars(status, color, column(rows, "run_date"), column(rows, "files")), width: 0.85 * DAY_MS };
    });
    draw(element, traces.filter((trace) => trace.x.length), { showlegend: true, xaxis: dateAxis(column(figures.files, "run_date")) });
  },
};

if (figures.runs.length) RANK_PARTS.forEach(([name, color]) => addToLegend(document.getElementById("rank-legend"), name, color));
figures.allreduces.forEach(({ job, is_estimated }, index) =>
  addToLegend(document.getElementById("job-legend"), job + (is_estimated.includes(true) ? " (estimated)" : ""), LINES[index]));

for (const element of document.querySelectorAll("[data-chart]")) {
  const start = () => charts[element.dataset.chart](element, Number(element.dataset.index));
  const folded = element.closest("details");
  if (folded) folded.addEventListener("toggle", start, { once: true });
  else start();
}
