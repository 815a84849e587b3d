const data = JSON.parse(document.getElementById("charts").textContent);
const BLUE = "#2563c9";
const GREY = "#5d6878";
const LANE_COLOURS = ["#cf3b28", "#d98200", "#8a4fc4", "#0f8f8f", "#b8407f", "#6b7a1e", "#7a5a3a"];
const LANE_PX = 26;
const MARGIN = { l: 80, r: 40, t: 24, b: 48 };

function axis(title, more) {
  return { title: { text: title }, gridcolor: "#edf0f4", zeroline: false, ...more };
}

function draw(id, traces, layout) {
  const font = { family: "system-ui, sans-serif", color: "#1c2430" };
  const common = { font, margin: MARGIN, showlegend: false, hovermode: "closest" };
  const modeBarButtons = [["zoom2d", "pan2d", "resetScale2d", "toImage"]];
  const config = { responsive: true, displaylogo: false, modeBarButtons };
  Plotly.newPlot(id, traces, { ...common, ...layout }, config);
}

// A fault with no repair lasts to the end, unless its repair may be among the events left out.
function endOf(fault) {
  return fault.end ?? (data.faultsComplete ? data.end : fault.start);
}

function laneTraces(lane, index) {
  const faults = data.faults.filter((fault) => fault.lane === lane);
  const color = LANE_COLOURS[index % LANE_COLOURS.length];
  const spans = {
    x: faults.flatMap((fault) => [fault.start, endOf(fault), null]),
    y: faults.flatMap(() => [lane, lane, null]),
    yaxis: "y2", mode: "lines", line: { color, width: 10 }, opacity: 0.4, hoverinfo: "skip",
  };
  const strikes = {
    x: faults.map((fault) => fault.start),
    y: faults.map(() => lane),
    text: faults.map((fault) => fault.text),
    yaxis: "y2", mode: "markers", marker: { symbol: "line-ns-open", color, size: 11, line: { width: 2 } },
    hovertemplate: `%{x:.6~g} ${data.timeUnit}: %{text}<extra></extra>`,
  };
  return [spans, strikes];
}

function drawSteps() {
  const lanes = [...new Set(data.faults.map((fault) => fault.lane))];
  const plotPx = (data.steps.number.length ? 300 : 0) + LANE_PX * lanes.length;
  const split = (LANE_PX * lanes.length) / plotPx;
  const layout = {
    height: plotPx + MARGIN.t + MARGIN.b,
    xaxis: axis(`Simulated time (${data.timeUnit})`, {
      range: [-0.005 * data.end, 1.005 * data.end], anchor: lanes.length ? "y2" : "y",
    }),
  };
  const traces = lanes.flatMap(laneTraces);
  if (lanes.length) {
    layout.yaxis2 = {
      domain: [0, split], type: "category", range: [lanes.length - 0.5, -0.5],
      fixedrange: true, showgrid: false, ticklabelstandoff: 6,
    };
  }
  if (data.steps.number.length) {
    layout.yaxis = axis(`Step time (${data.stepUnit})`, { domain: [split ? split + 0.03 : 0, 1] });
    const marks = Object.entries(data.percentiles);
    layout.shapes = marks.map(([, y]) => ({
      type: "line", xref: "paper", x0: 0, x1: 1, y0: y, y1: y, layer: "below",
      line: { color: GREY, width: 1, dash: "dot" },
    }));
    layout.annotations = marks.map(([text, y]) => ({
      text, y, xref: "paper", x: 1, xanchor: "left", yanchor: text === "p50" ? "top" : "bottom",
      borderpad: 0, showarrow: false, font: { color: GREY },
    }));
    traces.push({
      x: data.steps.end, y: data.steps.duration, customdata: data.steps.number,
      mode: data.steps.number.length > 600 ? "lines" : "lines+markers",
      line: { color: BLUE, width: 1 }, marker: { size: 4 },
      hovertemplate: `step %{customdata}: %{y:.6~g} ${data.stepUnit}<extra></extra>`,
    });
  }
  draw("steps", traces, layout);
}

function drawTail() {
  const trace = {
    x: data.tail.duration, y: data.tail.share, customdata: data.tail.steps,
    mode: "lines+markers", line: { color: BLUE, width: 1.5, shape: "vh" }, marker: { size: 4 },
    hovertemplate: `%{customdata:,} of the steps took %{x:.6~g} ${data.stepUnit} or more<extra></extra>`,
  };
  draw("tail", [trace], {
    height: 300,
    xaxis: axis(`Step time (${data.stepUnit})`),
    yaxis: axis("Share of steps", { type: "log", dtick: 1, tickformat: "~%" }),
  });
}

if (document.getElementById("steps")) drawSteps();
if (document.getElementById("tail")) drawTail();
