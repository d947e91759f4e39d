// The node-by-day map: of a page of the fleet, or of one node.

// In the order of the states in selection.py.
const NODE_STATES = [
  ["No report", "absent"],
  ["Seen, but not judged", "unjudged"],
  ["Passed its checks", "healthy"],
  ["A symptom that made no finding", "pink"],
  ["Ran an unbalanced job's late rank", "excused"],
  ["Named in a finding about a job or the cluster", "purple"],
  ["Evidence against it, unconfirmed", "amber"],
  ["Evidence against it, confirmed", "confirmed"],
];
const NODES_A_PAGE = 20;

function decodeHeat(heat) {
  const bytes = (name) => Uint8Array.from(atob(heat[name]), (letter) => letter.charCodeAt(0));
  return heat && { ...heat, state: bytes("state"), late: bytes("late"), bandwidth: bytes("bandwidth") };
}

// Where the cell leads, and its lines of text.
function cellOf(heat, row, day) {
  const cell = row * heat.days.length + day;
  const [fragment, kind] = heat.targets[heat.links[cell]] ?? [heat.anchors[row], ""];
  const share = (name, code) => (code ? [`${name} ${code - 1}%`] : []);
  const lines = [
    `${heat.nodes[row]}, ${heat.days[day]}`, NODE_STATES[heat.state[cell]][0] + (kind && `: ${kind}`),
    ...share("Worst lateness", heat.late[cell]), ...share("Bandwidth against peers", heat.bandwidth[cell]),
  ];
  return { fragment, lines };
}

const statesOf = (heat, row) => heat.state.subarray(row * heat.days.length, (row + 1) * heat.days.length);

// The map begins on the first day on which one of its rows has a report.
function firstDay(heat, rows) {
  const firsts = rows.map((row) => statesOf(heat, row).findIndex(Boolean)).filter((day) => day >= 0);
  return firsts.length ? Math.min(...firsts) : 0;
}

function paintHeat(plot, heat, rows) {
  const days = [...heat.days.keys()].slice(firstDay(heat, rows));
  const width = days.length;
  const cells = (read) => rows.map((row) => days.map((day) => read(row, day)));
  const steps = NODE_STATES.flatMap(([, name], state) => [state, state + 1].map((end) => [end / NODE_STATES.length, color(name)]));
  const every = Math.ceil(width / Math.max(1, Math.floor(plot.clientWidth / 110)));
  const ticks = days.filter((_, place) => place % every === Math.floor((every - 1) / 2));
  draw(plot, [{
    type: "heatmap", x: days, z: cells((row, day) => statesOf(heat, row)[day]), zmin: -0.5, zmax: NODE_STATES.length - 0.5,
    colorscale: steps, showscale: false, xgap: plot.clientWidth / width < 8 ? 0 : 2, ygap: 2, hoverinfo: "text",
    text: cells((row, day) => cellOf(heat, row, day).lines.map(label).join("<br>")),
  }], {
    hovermode: "closest", margin: { l: 0, r: 0, t: 0, b: 28 },
    xaxis: { tickvals: ticks, ticktext: ticks.map((day) => heat.days[day]), tickangle: 0, range: [days[0] - 0.5, days.at(-1) + 0.5] },
    yaxis: { visible: false, range: [rows.length - 0.5, -0.5] },
  });
}

// Returns the function that shows given rows.
function addMap(card, heat) {
  let [rows, line, day] = [[], 0, -1];
  const link = element("a");
  const say = () => {
    const { fragment, lines } = cellOf(heat, rows[line], day);
    return [`${lines.join(". ")}. `, Object.assign(link, { href: `#${fragment}`, textContent: `Open the ${fragment.split("/")[0]}` })];
  };
  const { plot, readout, repaint } = newPlot("Nodes, day by day", {
    paint: () => paintHeat(plot, heat, rows),
    move: (across, down) => {
      [day, line] = [Math.max(firstDay(heat, rows), clamped(day + across, heat.days.length)), clamped(line + down, rows.length)];
      Plotly.Fx.hover(plot, { xval: day, yval: line });
      return say();
    },
    point: ({ x, y }) => {
      [day, line] = [x, y];
      return say();
    },
    open: () => link.isConnected && (location.hash = link.hash),
  });
  const names = element("ol");
  const map = element("div", { className: "map" }, names, element("div", {}, plot));
  const key = element("div");
  card.append(key, map, readout);
  return (wanted) => {
    rows = wanted;
    map.hidden = !rows.length;
    const isShown = (state) => rows.some((row) => statesOf(heat, row).includes(state, firstDay(heat, rows)));
    key.replaceChildren(legend(NODE_STATES.filter((_, state) => isShown(state))));
    names.replaceChildren(...rows.map((row) => element("li", {}, element("a", { href: `#${heat.anchors[row]}` }, heat.nodes[row]))));
    repaint();
  };
}

function addPager(heat, showRows) {
  const [filter, back, next, position] = ["filter", "back", "next", "page"].map((name) => document.getElementById(`node-${name}`));
  const show = (start) => {
    const rows = matching([...heat.nodes.keys()], (row) => heat.nodes[row], filter.value);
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

// The view of the one node that a fragment such as `node/GPU-06.example.com` can mean.
function nodeMeantBy(id, heat) {
  const short = (anchor) => anchor.toLowerCase().split(/\.|%20/)[0];
  const meant = heat?.anchors.filter((anchor) => short(anchor) === short(id)) ?? [];
  return meant.length === 1 && !/^node\/[\d.]+$|%20/.test(id) ? meant[0] : null;
}
