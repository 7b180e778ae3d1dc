// The cases of a comparison: two figures and a table, behind one set of filters.
"use strict";

farm.attempt(async () => {
  const { name } = document.currentScript.dataset;
  const { amount, asText, badge, counted, element, fill, spaced, state, whole } = farm;
  const byId = (id) => document.getElementById(id);

  // SVG grows sluggish past a few thousand points with error bars.
  const MOST_POINTS = 1500;
  const MOST_SHAPES = 25;
  // The heatmap's scale reaches at least this many thresholds, so that noise stays pale.
  const LEAST_REACH = 5;

  // Worst first, each with its marker.
  const LOOKS = {
    broken: ["x", "regressed"], failing: ["x", "fails"], less_accurate: ["star", "fails"],
    slower: ["triangle-up", "regressed"], missing: ["square-open", "incomplete"],
    inconclusive: ["diamond-open", "incomplete"], new: ["square-open", "quiet"],
    fixed: ["square", "pass"], faster: ["triangle-down", "series-0"], same: ["circle", "same"],
    unsupported: ["square-open", "quiet"], not_run: ["square-open", "quiet"],
  };
  const VERDICTS = Object.keys(LOOKS);
  const SIGNS = { broken: "✕", failing: "✕", less_accurate: "★", slower: "▲", faster: "▼", inconclusive: "?" };

  const data = await farm.load(name);
  const severity = (row) => VERDICTS.indexOf(row.verdict) - (row.gates ? VERDICTS.length : 0);
  const distance = (row) => Math.abs(Math.log(row.ratio ?? 1));
  // Of two that may or may not have changed, the slower is the worse.
  const gravity = (row) => (row.verdict === "inconclusive" ? Math.log(row.ratio ?? 1) : distance(row));
  const cases = (await farm.unpack(data.cases)).sort(
    (one, other) => severity(one) - severity(other) || gravity(other) - gravity(one),
  );

  const caseLink = ({ case_id: id, run_id: run, environment: env, sku, card }) =>
    farm.link("case.html", { id, run, env, sku, card, pair: data.key });
  const severalSkus = new Set(cases.map((row) => row.sku)).size > 1;
  const ratioText = (ratio) => ratio?.toFixed(ratio < 10 ? 3 : 1) ?? "";
  const interval = (row) => (row.ratio === null ? "" : `${ratioText(row.low)} to ${ratioText(row.high)}`);
  const percent = (share) => `${Number((100 * share).toPrecision(3))}%`;
  const size = (row) => 2 * row.m * row.n * row.k * row.batch;

  function hoverText(row) {
    const times = `${amount(row.base_us)} → ${amount(row.candidate_us)} µs`;
    const ratio = row.ratio !== null && `${times}, ratio ${ratioText(row.ratio)} (${interval(row)})`;
    const lines = [`${row.suite}/${row.name}`, severalSkus && row.sku, spaced(row.verdict), ratio];
    return lines.filter(Boolean).map(asText).join("<br>");
  }

  /** The first half of what fits, which is the worst, and an even sample of the rest. */
  function thinned(rows) {
    const half = MOST_POINTS / 2;
    const step = Math.ceil((rows.length - half) / half);
    return rows.filter((_, place) => place < half || place % step === 0);
  }

  /** Between two logarithms: powers of two or, where there are few of those, even steps. */
  function ratioTicks(low, high) {
    const step = [0.005, 0.01, 0.02, 0.05, 0.1, 0.25, 0.5].find((each) => 10 ** high - 10 ** low < 8 * each);
    const tickvals = Array.from({ length: 41 }, (_, place) => (step && high - low < 0.6 ? 1 + step * (place - 20) : 2 ** (place - 20)));
    return { tickvals, ticktext: tickvals.map((tick) => `${Number(tick.toPrecision(4))}×`) };
  }

  function drawRatios(rows) {
    const timed = rows.filter((row) => row.ratio !== null && size(row) > 0);
    const shown = thinned(timed);
    const groups = Map.groupBy(shown, (row) => row.verdict);
    const traces = VERDICTS.filter((verdict) => groups.has(verdict)).map((verdict, place) => {
      const own = groups.get(verdict);
      const [symbol, tone] = LOOKS[verdict];
      const color = `var(--${tone})`;
      return {
        name: spaced(verdict),
        mode: "markers",
        x: own.map(size),
        y: own.map((row) => row.ratio),
        error_y: {
          array: own.map((row) => row.high - row.ratio),
          arrayminus: own.map((row) => row.ratio - row.low),
          ...{ color, thickness: 1, width: 0 },
        },
        marker: { symbol, color, size: verdict === "same" ? 6 : 9 },
        text: own.map(hoverText),
        customdata: own.map(caseLink),
        hoverinfo: "text",
        legendrank: place,
      };
    });
    const thresholds = [...new Set(timed.map((row) => row.threshold))].sort((one, other) => one - other);
    const band = (threshold) => ({
      ...{ type: "rect", xref: "paper", x0: 0, x1: 1, y0: 1 / (1 + threshold), y1: 1 + threshold },
      ...{ layer: "below", fillcolor: "var(--band)", line: { width: 0 } },
    });
    // Wide enough for the band and for every point, but not for the longest interval.
    const ends = [thresholds[0], thresholds.at(-1)];
    const reach = [...shown.map((row) => row.ratio), ...[-2, 2].map((by) => (1 + ends[1]) ** by)];
    const [low, high] = [Math.min, Math.max].map((end) => Math.log10(end(...reach)));
    const range = [low - 0.08 * (high - low), high + 0.08 * (high - low)];
    const sizes = shown.map((row) => Math.log10(size(row)));
    const [least, most] = [Math.floor(Math.min(...sizes) - 0.1), Math.ceil(Math.max(...sizes) + 0.1)];
    const layout = {
      height: 460,
      showlegend: true,
      xaxis: { type: "log", range: [least, most], dtick: Math.ceil((most - least) / 8), title: { text: "size of the problem (FLOP)" } },
      yaxis: { type: "log", range, ...ratioTicks(...range), title: { text: "candidate's time over baseline's" } },
      shapes: [...new Set(ends)].map(band),
    };
    const bands = [...new Set(ends)].map(percent).join(" to ");
    const sample = shown.length < timed.length ? ` ${whole(shown.length)} of ${whole(timed.length)} cases are drawn, the worst among them.` : "";
    byId("ratios-caption").textContent = timed.length
      ? `Higher is slower. Whiskers are ${percent(data.confidence)} intervals, and the band is the threshold of ${bands}.${sample}`
      : "None of these cases was timed on both sides.";
    byId("ratios").hidden = !timed.length;
    if (timed.length) farm.draw(byId("ratios"), { data: traces.reverse(), layout });
  }

  function drawHeatmap(rows) {
    const shapeOf = (row) => `${row.m}×${row.n}×${row.k}${row.batch > 1 ? `, batch ${row.batch}` : ""}`;
    const kindOf = (row) => `${row.types}<br>${row.transpose}`;
    // The rows are worst first, so the first of a shape or of a cell speaks for it.
    const byShape = Map.groupBy(rows.filter((row) => row.ratio !== null || SIGNS[row.verdict]), shapeOf);
    const lines = [...byShape.values()].slice(0, MOST_SHAPES).sort(([one], [other]) => size(one) - size(other));
    const kinds = [...new Set(lines.flat().map(kindOf))].sort();
    const cells = lines.map((line) => {
      const byKind = Map.groupBy(line, kindOf);
      return kinds.map((kind) => byKind.get(kind)?.[0]);
    });
    const each = (value) => cells.map((line) => line.map((row) => (row ? value(row) : null)));
    const reach = Math.max(...cells.flat().filter(Boolean).map((row) => Math.max(distance(row), LEAST_REACH * Math.log1p(row.threshold))));
    const ticks = [-reach, 0, reach];
    const trace = {
      type: "heatmap",
      ...{ z: each((row) => Math.log(row.ratio ?? 1)), zmin: -reach, zmax: reach, xgap: 2, ygap: 2 },
      colorscale: [[0, "var(--heat-faster)"], [0.5, "var(--heat-same)"], [1, "var(--heat-slower)"]],
      colorbar: {
        ...{ thickness: 10, outlinewidth: 0, lenmode: "pixels", len: 150, y: 1, yanchor: "top", ypad: 4 },
        ...{ tickvals: ticks, ticktext: ticks.map((tick) => `${Number(Math.exp(tick).toPrecision(3))}×`) },
      },
      text: cells.map((line) => line.map((row) => (row ? (SIGNS[row.verdict] ?? "") + (row.ratio?.toFixed(row.ratio < 10 ? 2 : 0) ?? "") : ""))),
      texttemplate: "%{text}",
      textfont: { size: 11, color: "var(--ink)" },
      ...{ hovertext: each(hoverText), hovertemplate: "%{hovertext}<extra></extra>", hoverongaps: false },
      customdata: each(caseLink),
    };
    const listed = (labels) => ({ tickvals: labels.map((_, place) => place), ticktext: labels, showgrid: false, fixedrange: true });
    const layout = {
      height: Math.max(260, 90 + 26 * lines.length),
      meta: { leastWidth: 225 + 46 * kinds.length },
      xaxis: { ...listed(kinds.map((kind) => kind.replace(/( to |\/)/g, kinds.length > 6 ? "<br>$1" : "$1"))), side: "top", tickangle: 0, title: { text: "type and transpose" } },
      yaxis: { ...listed(lines.map(([row]) => shapeOf(row))), autorange: "reversed", title: { text: "m×n×k" } },
    };
    const sample = byShape.size > lines.length ? ` These are the worst ${lines.length} of ${counted(byShape.size, "shape")}.` : "";
    byId("heatmap-caption").textContent = lines.length
      ? `A cell is its worst case: ▲ slower, ▼ faster, ★ less accurate, ✕ fails, ? inconclusive.${sample}`
      : "None of these cases has a ratio.";
    byId("heatmap").hidden = !lines.length;
    byId("heatmap").closest(".beside > *").style.flexBasis = `max(30rem, ${layout.meta.leastWidth}px)`;
    if (lines.length) farm.draw(byId("heatmap"), { data: [trace], layout });
  }

  function why(row) {
    const host = row.flag === "host_slower" && `the host's time is ${ratioText(row.host_ratio)}× the baseline's`;
    const words = [host, row.flag === "bits_changed" && "other output bits", row.cause].filter(Boolean).join("; ");
    return [element("span", { class: "clamp quiet", title: words }, farm.breakable(words)), row.known_issue && element("small", {}, `Known: ${row.known_issue}`)];
  }

  const figure = (key, label, show) => ({ key, label, class: "number", show });
  const columns = [
    {
      ...{ key: "name", label: "Case", class: "roomy" },
      show: (row) => [
        element("a", { href: caseLink(row) }, row.name),
        element("small", {}, severalSkus ? `${row.suite} · ${row.sku}` : row.suite),
      ],
    },
    { key: "verdict", label: "Verdict", rank: severity, show: (row) => badge(row.verdict, row.known_issue ? "known" : undefined) },
    figure("ratio", "Ratio", (row) => [ratioText(row.ratio), element("small", {}, interval(row))]),
    figure("base_us", "Baseline (µs)", (row) => amount(row.base_us)),
    figure("candidate_us", "Candidate (µs)", (row) => amount(row.candidate_us)),
    { key: "cause", label: "Why", class: "roomy", show: why },
  ];
  const saved = [
    ...["case_id", "suite", "name", "sku", "types", "transpose", "m", "n", "k", "batch", "verdict", "gates"],
    ...["base_us", "candidate_us", "ratio", "low", "high", "host_ratio", "threshold", "cause", "known_issue"],
  ];
  const facets = { sku: "SKU", suite: "Suite", types: "Type", verdict: "Verdict" };
  const filtered = farm.filters(byId("filters"), cases, facets, ["name", "suite", "case_id", "cause"]);
  const showTable = farm.table(byId("cases"), columns, saved, `${name}.csv`);

  function ofFinding(rows) {
    const item = [...document.querySelectorAll("[data-finding]")].find((each) => each.dataset.finding === state.get("finding"));
    byId("chosen").hidden = !item;
    if (!item) return rows;
    const words = [...item.querySelectorAll("dd")].map((each) => each.textContent.trim()).join("; ");
    const onclick = () => (state.set({ finding: "", page: "" }), byId("cases-of").focus());
    fill(
      byId("chosen"),
      element("span", { class: "clamp" }, element("strong", {}, item.querySelector("h3").textContent), words && `: ${words}`),
      element("button", { onclick }, "Show all cases"),
    );
    const members = new Set(data.findings[item.dataset.finding - 1]);
    return rows.filter((row) => members.has(row.place));
  }

  let drawn = null;
  let pending;
  state.watch(() => {
    const rows = ofFinding(filtered());
    showTable(rows);
    // Sorting and paging leave the figures as they are, and typing need not wait for them.
    const asked = JSON.stringify(["search", "finding", ...Object.keys(facets)].map(state.get));
    if (asked === drawn) return;
    clearTimeout(pending);
    pending = setTimeout(farm.attempt, drawn === null ? 0 : 150, () => (drawHeatmap(rows), drawRatios(rows)));
    drawn = asked;
  });
  if (state.get("finding")) byId("cases-of").scrollIntoView();
});
