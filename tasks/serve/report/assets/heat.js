// The node-by-day map: of a page of the fleet, or of one node.

const NODE_STATES = [
  ["No report", "absent"],
  ["No verdict", "unjudged"],
  ["Healthy", "healthy"],
  ["Ran an unbalanced job's late rank", "excused"],
  ["Evidence against it, unconfirmed", "amber"],
  ["Evidence against it, confirmed", "confirmed"],
];
const NODES_A_PAGE = 20;

function decodeHeat(heat) {
  const bytes = (name) => Uint8Array.from(atob(heat[name]), (letter) => letter.charCodeAt(0));
  return { ...heat, state: bytes("state"), late: bytes("late"), bandwidth: bytes("bandwidth") };
}

function cellInWords(heat, row, day) {
  const cell = row * heat.days.length + day;
  const share = (name, code) => (code ? [`${name} ${code - 1}%`] : []);
  return [
    `${heat.nodes[row]}, ${heat.days[day]}`, NODE_STATES[heat.state[cell]][0],
    ...share("Worst lateness", heat.late[cell]), ...share("Bandwidth against peers", heat.bandwidth[cell]),
  ];
}

function paintHeat(plot, heat, rows) {
  const width = heat.days.length;
  const cells = (read) => rows.map((row) => heat.days.map((_, day) => read(row, day)));
  const steps = NODE_STATES.flatMap(([, name], state) => [state, state + 1].map((end) => [end / NODE_STATES.length, color(name)]));
  const every = Math.ceil(width / Math.max(1, Math.floor(plot.clientWidth / 110)));
  const ticks = [...heat.days.keys()].filter((day) => day % every === Math.floor((every - 1) / 2));
  draw(plot, [{
    type: "heatmap", z: cells((row, day) => heat.state[row * width + day]), zmin: -0.5, zmax: NODE_STATES.length - 0.5,
    colorscale: steps, showscale: false, xgap: plot.clientWidth / width < 8 ? 0 : 2, ygap: 2, hoverinfo: "text",
    text: cells((row, day) => cellInWords(heat, row, day).map(label).join("<br>")),
  }], {
    hovermode: "closest", margin: { l: 0, r: 0, t: 0, b: 28 },
    xaxis: { tickvals: ticks, ticktext: ticks.map((day) => heat.days[day]), tickangle: 0, range: [-0.5, width - 0.5] },
    yaxis: { visible: false, range: [rows.length - 0.5, -0.5] },
  });
}

// Returns the function that shows given rows.
function addMap(card, heat) {
  let [rows, line, day] = [[], 0, -1];
  const move = (plot, across, down) => {
    [day, line] = [clamped(day + across, heat.days.length), clamped(line + down, rows.length)];
    Plotly.Fx.hover(plot, { xval: day, yval: line });
    return cellInWords(heat, rows[line], day).join(". ");
  };
  const { plot, readout, repaint } = newPlot("Nodes, day by day", (own) => paintHeat(own, heat, rows), move);
  const names = element("ol");
  const map = element("div", { className: "map" }, names, element("div", {}, plot));
  card.append(legend(NODE_STATES.filter((_, state) => heat.state.includes(state))), map, readout);
  return (wanted) => {
    rows = wanted;
    map.hidden = !rows.length;
    names.replaceChildren(...rows.map((row) => element("li", {}, element("a", { href: `#${heat.anchors[row]}` }, heat.nodes[row]))));
    repaint();
  };
}

function addPager(heat, showRows) {
  const [filter, back, next, position] = ["filter", "back", "next", "page"].map((name) => document.getElementById(`node-${name}`));
  const show = (start) => {
    const wanted = filter.value.trim().toLowerCase();
    const rows = [...heat.nodes.keys()].filter((row) => heat.nodes[row].toLowerCase().includes(wanted));
    const end = Math.min(start + NODES_A_PAGE, rows.length);
    position.textContent = rows.length ? `${start + 1}–${end} of ${rows.length.toLocaleString("en")}` : "No such node";
    Object.assign(back, { disabled: !start, onclick: () => show(start - NODES_A_PAGE) });
    Object.assign(next, { disabled: end === rows.length, onclick: () => show(end) });
    showRows(rows.slice(start, end));
  };
  filter.oninput = () => show(0);
  show(0);
  document.getElementById("node-table").open = false;
}

function addHeat(card, heat) {
  const row = heat?.nodes.indexOf(card.dataset.node) ?? -1;
  if (card.dataset.node === undefined) addPager(heat, addMap(card, heat));
  else if (row >= 0) addMap(card, heat)([row]);
  else card.remove();
}
