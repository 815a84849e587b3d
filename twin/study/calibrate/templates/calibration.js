const ROLES = {
  fitted: { color: GREY, symbol: "circle" },
  "held out": { color: ORANGE, symbol: "diamond" },
  "left out": { color: RED, symbol: "x-thin-open" },
};

function markers(chart, value) {
  const size = chart.points.length > 100 ? 4 : 8;
  return Object.entries(ROLES).map(([role, marker]) => {
    const points = chart.points.filter((point) => point.role === role);
    return { type: "scatter", mode: "markers", name: `measured, ${role}`, x: points.map((point) => point.x), y: points.map(value), marker: { ...marker, size } };
  }).filter((trace) => trace.x.length);
}

data.forEach((chart, index) => {
  const isBySize = chart.ticks.length > 0;
  const [worth, unit] = isBySize ? [1e-6, "µs"] : chart.points[0].simulated_s < 1 ? [1e-3, "ms"] : [1, "s"];
  const layout = (yaxis) => ({
    height: 320,
    showlegend: true,
    legend: { orientation: "h", y: 1.02, yanchor: "bottom" },
    xaxis: axis(chart.xTitle, isBySize ? { type: "log", tickvals: chart.ticks, ticktext: chart.tickTexts } : {}),
    yaxis,
  });
  const twin = {
    type: "scatter", mode: chart.points.length > 1 ? "lines" : "markers", name: "twin", line: { color: BLUE },
    x: chart.points.map((point) => point.x), y: chart.points.map((point) => point.simulated_s / worth),
  };
  const times = chart.points.map((point) => point.measured_s);
  const isWide = Math.max(...times) > 10 * Math.min(...times);
  draw(`times${index}`, [twin, ...markers(chart, (point) => point.measured_s / worth)],
    layout(axis(`Time (${unit})`, isWide ? { type: "log", dtick: 1, tickformat: ",~g" } : { rangemode: "tozero" })));
  const band = { type: "rect", layer: "below", xref: "paper", x0: 0, x1: 1, y0: -5, y1: 5, fillcolor: "#e4e8ee", line: { width: 0 } };
  draw(`errors${index}`, markers(chart, (point) => 100 * point.error),
    { ...layout(axis("Twin over measured (%; shaded ±5)")), shapes: [band] });
});
