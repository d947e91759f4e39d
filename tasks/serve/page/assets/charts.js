// Draws each figure from its own table, so the picture and its text alternative cannot differ.

function readChart(figure) {
  const table = figure.querySelector("table");
  const rows = [...table.tBodies[0].rows];
  const series = [...table.tHead.rows[0].cells].slice(1).map((heading, index) => {
    const cells = rows.map((row) => row.cells[index + 1]);
    return {
      name: heading.textContent, color: heading.dataset.color, texts: cells.map((cell) => cell.textContent),
      values: cells.map((cell) => (cell.dataset.v ? Number(cell.dataset.v) : null)),
      marks: cells.map((cell) => cell.childElementCount > 0),
    };
  });
  return { ...figure.dataset, mark: table.dataset.mark, labels: rows.map((row) => row.cells[0].textContent), series };
}

const hasValues = (series) => series.values.some((value) => value !== null);

function unitFor(largest, metric) {
  const scales = metric.endsWith("_ns") ? [[" s", 1e9], [" ms", 1e6], [" µs", 1e3], [" ns", 1]]
    : metric.endsWith("_bytes") ? [[" GB", 1e9], [" MB", 1e6], [" kB", 1e3], [" B", 1]]
    : metric.endsWith("_gbps") ? [[" GB/s", 1]] : /_(count|hours)$/.test(metric) ? [["", 1]] : [["%", 0.01]];
  const [ticksuffix, size] = scales.find(([, size]) => largest >= size) ?? scales.at(-1);
  return { of: (value) => (value === null ? null : value / size), axis: { ticksuffix, hoverformat: ".4~r" } };
}

function traceOf(chart, series, unit) {
  const common = { name: label(series.name), x: chart.labels.map(label), y: series.values.map(unit.of) };
  // A series with only marks lies on the axis.
  if (!hasValues(series)) {
    return { ...common, y: series.marks.map((is) => (is ? 0 : null)), mode: "markers", cliponaxis: false,
      hovertemplate: `${common.name}<extra></extra>`, marker: { symbol: "x", size: 9, color: color(series.color) } };
  }
  const fill = color(series.color);
  if (chart.kind === "bars") return { ...common, type: "bar", marker: { color: fill }, ...(chart.axis === "Date" && { width: 0.85 * DAY_MS }) };
  const dot = series.values.filter((value) => value !== null).length > 60 ? 0 : 5;
  return {
    ...common, mode: "lines+markers", connectgaps: true, line: { color: fill, width: 1.5 },
    marker: {
      symbol: series.marks.map((is) => (is ? "x" : "circle")), size: series.marks.map((is) => (is ? 9 : dot)), opacity: 1,
      color: series.marks.map((is) => (is ? color("red") : fill)), line: { width: 0 },
    },
  };
}

function paintChart(plot, chart) {
  const values = chart.series.flatMap((series) => series.values).filter((value) => value !== null);
  const [top, baseline] = [Number(chart.top), Number(chart.baseline)];
  const unit = unitFor(top || Math.max(...values), chart.metric);
  const isWide = chart.kind === "lines" && chart.series.length > 1 && chart.series.every(hasValues) && chart.metric.endsWith("_ns") && Math.max(...values) > 30 * Math.min(...values);
  const longest = Math.max(...chart.labels.map((text) => text.length));
  const height = (place) => unit.of(chart.series.reduce((sum, series) => sum + series.values[place], 0));
  const marked = chart.kind === "bars" ? [...chart.labels.keys()].filter((place) => chart.series[0]?.marks[place]) : [];
  draw(plot, chart.series.map((series) => traceOf(chart, series, unit)), {
    xaxis: chart.axis === "Date" ? dateAxis(chart.labels, plot.clientWidth)
      : { type: "category", nticks: Math.max(2, Math.floor((plot.clientWidth - 80) / (24 + 9 * longest))), tickangle: 0, title: { text: chart.axis, font: { size: 12 }, standoff: 4 } },
    yaxis: { ...unit.axis, ...(top && { range: [0, 1.05 * unit.of(top)] }), ...(isWide && { type: "log", dtick: 1, tickformat: "~r" }) },
    annotations: marked.map((x) => ({ x, y: height(x), yanchor: "bottom", text: "▼", font: { color: color("red") }, showarrow: false })),
    shapes: baseline ? [{ type: "line", xref: "paper", x0: 0, x1: 1, y0: unit.of(baseline), y1: unit.of(baseline),
      layer: "below", line: { color: color("grey"), width: 1.5, dash: "dash" } }] : [],
  });
}

// Returns the function that gives the chart another top of its scale.
function addChart(figure) {
  const chart = readChart(figure);
  let place = -1;
  const say = () => {
    const present = chart.series.filter((series) => series.values[place] !== null || series.marks[place]);
    return [`${chart.axis} ${chart.labels[place]}: ${present.map((series) => `${series.name} ${series.texts[place]}`).join(", ")}`];
  };
  const caption = figure.querySelector("figcaption");
  const { plot, readout, repaint } = newPlot(caption.textContent, {
    paint: () => paintChart(plot, chart),
    move: (across) => {
      place = clamped(place + across, chart.labels.length);
      Plotly.Fx.hover(plot, { xval: chart.axis === "Date" ? Date.parse(chart.labels[place]) : place });
      return say();
    },
    point: ({ pointIndex }) => {
      place = pointIndex;
      return say();
    },
  });
  const entries = chart.series.filter(hasValues).map((series) => [series.name, series.color]);
  if (chart.series.some((series) => series.marks.includes(true))) entries.push([`${chart.kind === "bars" ? "▼" : "✕"} ${chart.mark}`]);
  caption.after(legend(entries), plot, readout);
  return (top) => {
    chart.top = top;
    repaint();
  };
}
