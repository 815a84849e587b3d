const COLOURS = [BLUE, RED, TEAL, ORANGE, PURPLE, GREY];

function traceOf(chart, series, index) {
  const color = COLOURS[index % COLOURS.length];
  const shape = chart.style === "bars"
    ? { type: "bar", text: series.text, textposition: "outside", cliponaxis: false }
    : { type: "scatter", mode: chart.style === "lines" ? "lines+markers" : "markers" };
  // The first line's markers show from behind any line that coincides with it.
  const size = chart.style === "lines" && index === 0 && chart.series.length > 1 ? 13 : 8;
  const errors = { type: "data", array: series.margin, visible: series.margin.some(Boolean), thickness: 1.2, color: chart.style === "bars" ? "#1c2430" : color };
  return { ...shape, name: series.name, x: series.x, y: series.y, hovertext: series.text, marker: { color, size }, error_y: errors };
}

function logarithmic(values) {
  return { type: "log", tickvals: values, tickformat: ",d" };
}

// A few points far out would squeeze all the others into a corner.
function scatter(chart, name) {
  const values = chart.series.flatMap((series) => series[name]);
  const least = Math.min(...values);
  const isWide = chart.style === "markers" && least > 0 && Math.max(...values) > 4 * least;
  return isWide ? { type: "log", dtick: Math.max(...values) > 1000 * least ? 1 : "D2", minorloglabels: "complete" } : {};
}

function tornado(id, chart) {
  const traces = chart.series.map((series, n) => ({
    type: "bar", orientation: "h", name: series.name, y: series.x, x: series.y, marker: { color: [BLUE, ORANGE][n] },
    hovertemplate: "%{y}: %{x:+.2f}%",
  }));
  const reach = [chart.band, -chart.band, ...chart.series.flatMap((series) => series.y)];
  const [least, most] = [Math.min(...reach), Math.max(...reach)];
  const span = most - least || 1;
  // Plotly gives a bar of no length no text, and that of a job that died has none.
  const annotations = chart.series.flatMap((series, n) => series.text.map((text, row) => ({
    text, x: series.y[row], y: row + (n ? 0.2 : -0.2), xanchor: series.y[row] < 0 ? "right" : "left",
    showarrow: false, font: { size: 10.5, color: text.includes(":") ? RED : GREY },
  }))).filter((each) => each.text);
  const hasWords = chart.series.some((series) => series.text.some((text) => text.includes(":")));
  const band = { type: "rect", layer: "below", yref: "paper", y0: 0, y1: 1, x0: -chart.band, x1: chart.band, fillcolor: "#e4e8ee", line: { width: 0 } };
  draw(id, traces, {
    height: 110 + 30 * chart.series[0].x.length,
    showlegend: true,
    legend: { orientation: "h", y: 1, yanchor: "bottom" },
    bargap: 0.2,
    annotations,
    shapes: [band, upright(0, { dash: "solid" })],
    xaxis: axis(chart.y, { range: [least - 0.15 * span, Math.max(most + 0.15 * span, hasWords ? most + 0.5 * span : 0)] }),
    yaxis: axis("", { type: "category", autorange: "reversed", ticksuffix: "  " }),
  });
}

data.forEach((chart, index) => {
  if (chart.style === "tornado") return tornado(`plot${index}`, chart);
  const named = typeof chart.series[0].x[0] === "string";
  draw(`plot${index}`, chart.series.map((series, n) => traceOf(chart, series, n)), {
    height: 340,
    showlegend: chart.series.length > 1,
    legend: { orientation: "h", y: 1.02, yanchor: "bottom" },
    xaxis: axis(chart.x, named ? { type: "category" } : chart.log ? logarithmic(chart.series[0].x) : scatter(chart, "x")),
    yaxis: axis(chart.y, chart.style === "markers" ? scatter(chart, "y") : { rangemode: "tozero" }),
  });
});
