const HEAT = [[0, "#f1f3f7"], [0.001, "#fdeccb"], [0.5, "#ef8a47"], [1, "#9c1b12"]];
const MOST_RINGED = 5;
const MOST_OUTLINED = 64;

// A tier is some columns of a measure's rows, with an x axis of its own.
function tiersOf(values) {
  const t0s = data.fabric.t0s;
  const t1s = values[0].length - t0s;
  const split = t1s ? Math.min(Math.max(t0s / (t0s + t1s), 0.2), 0.8) : 1.015;
  const tiers = [
    { name: "t0", axis: "", domain: [0, split - 0.015], rows: values.map((row) => row.slice(0, t0s)) },
    { name: "t1", axis: "2", domain: [split + 0.015, 1], rows: values.map((row) => row.slice(t0s)) },
  ];
  return tiers.filter((tier) => tier.rows[0].length);
}

function highest(tiers) {
  const cells = tiers.flatMap((tier) => tier.rows.flatMap(
    (row, plane) => row.map((value, index) => ({ tier, plane, index, value }))));
  return cells.filter((cell) => cell.value > 0).sort((a, b) => b.value - a.value).slice(0, MOST_RINGED);
}

function drawFabric(measure) {
  const tiers = tiersOf(measure.values);
  const top = highest(tiers);
  const planes = measure.values.length;
  const crowded = measure.values[0].length > MOST_OUTLINED;
  const traces = tiers.map((tier) => ({
    type: "heatmap", z: tier.rows, xaxis: `x${tier.axis}`, coloraxis: "coloraxis",
    xgap: crowded ? 0 : 1, ygap: planes > MOST_OUTLINED ? 0 : 1,
    hovertemplate: `p%{y}-${tier.name}-%{x}: %{z:,} ${measure.unit}<extra></extra>`,
  }));
  const layout = {
    height: 330,
    margin: { ...MARGIN, l: 44 },
    yaxis: axis("Plane", { range: [planes - 0.5, -0.5], showgrid: false, dtick: Math.ceil(planes / 16) }),
    coloraxis: {
      colorscale: HEAT, cmin: 0, cmax: top[0]?.value ?? 1,
      colorbar: { title: { text: measure.unit, side: "right" }, thickness: 10, outlinewidth: 0 },
    },
  };
  for (const tier of tiers) {
    const count = tier.rows[0].length;
    layout[`xaxis${tier.axis}`] = axis(`${tier.name.toUpperCase()} switches`, {
      domain: tier.domain, range: [-0.5, count - 0.5], showgrid: false, dtick: count <= 16 ? 1 : undefined,
    });
  }
  // In a large fabric a switch is narrower than a pixel, so the highest get a ring.
  for (const { tier, plane, index, value } of crowded ? top : []) {
    traces.push({
      x: [index], y: [plane], xaxis: `x${tier.axis}`, mode: "markers", cliponaxis: false,
      marker: { symbol: "circle-open", size: 13, color: "#1c2430" },
      hovertemplate: `p${plane}-${tier.name}-${index}: ${value.toLocaleString("en")} ${measure.unit}<extra></extra>`,
    });
  }
  draw("fabric", traces, layout);
  const names = top.slice(0, 3).map(
    (cell) => `p${cell.plane}-${cell.tier.name}-${cell.index} (${cell.value.toLocaleString("en")})`);
  document.getElementById("fabric-note").textContent =
    names.length ? `Highest: ${names.join(", ")}.` : "None, at any switch.";
}

function chooseMeasure(chosen) {
  document.querySelectorAll("#measures button").forEach((button, index) => {
    button.setAttribute("aria-pressed", index === chosen);
    button.onclick = () => chooseMeasure(index);
  });
  drawFabric(data.fabric.measures[chosen]);
}

if (data.fabric) {
  chooseMeasure(Math.max(0, data.fabric.measures.findIndex((measure) => sum(measure.values.flat()) > 0)));
}
