// Fills the tables of the Performance page: shapes, backends, loads and the gains of tuning.
"use strict";

farm.showingErrors(() => {
  const { element, meter, numberColumn, rounded, shapeOf, state } = farm;
  const size = (row) => row.m * row.n * row.k * row.batch;
  const sizesOf = ({ m, n, k, batch, groups }) => ({ m, n, k, batch, groups });
  const percentGain = (ratio) => `+${(100 * (ratio - 1)).toFixed(1)}%`;

  // Each of these functions takes the results of one table, and a function that links to a result.
  // It returns the table's `rows`, `columns`, `csvKeys` and `noun`, and `textsOf` for the search.

  function shapes(results, linkTo, { ceilings }) {
    const types = ceilings.filter(([name]) => results.some((each) => each.types === name));
    const rows = [...Map.groupBy(results, (each) => shapeOf(each))].map(([shape, group]) => {
      const row = { shape, ...sizesOf(group[0]), results: group };
      for (const each of group) {
        row[`${each.types} tflops`] = each.tflops;
        row[`${each.types} backend`] = each.backend;
      }
      return row;
    });
    const typeColumn = ([name, ceiling]) => ({
      key: `${name} tflops`,
      label: name,
      class: "number",
      show(row) {
        const best = row.results.find((each) => each.types === name);
        if (!best) return null;
        const backend = element("small", {}, best.backend);
        return [linkTo(best, rounded(best.tflops)), meter(best.tflops / ceiling), backend];
      },
    });
    return {
      noun: "shape",
      rows: rows.sort(
        (one, other) => size(one) - size(other) || one.m - other.m || one.n - other.n,
      ),
      columns: [
        { key: "shape", label: "m × n × k", class: "nowrap", rank: size },
        ...types.map(typeColumn),
      ],
      csvKeys: [
        ...Object.keys(sizesOf({})),
        ...types.flatMap(([name]) => [`${name} tflops`, `${name} backend`]),
      ],
      textsOf: (row) => [row.shape, ...row.results.flatMap((each) => [each.types, each.backend])],
    };
  }

  function backends(results, linkTo) {
    const names = [...new Set(results.map((each) => each.backend))].sort();
    const rows = [...Map.groupBy(results, (each) => each.problem)].map(([problem, group]) => {
      const [first, second] = group.toSorted((one, other) => one.ratio - other.ratio);
      const times = Object.fromEntries(group.map((each) => [`${each.backend} us`, each.time_us]));
      const winner = { fastest: first.backend, lead: second.ratio };
      return { problem, ...sizesOf(first), ...winner, ...times, results: group };
    });
    const timeColumn = (name) => ({
      key: `${name} us`,
      label: `${name} (µs)`,
      class: "number",
      show: (row) =>
        row.results
          .filter((each) => each.backend === name)
          .map((each) => linkTo(each, rounded(each.time_us))),
    });
    const columns = [
      { key: "problem", label: "Problem", class: "wide" },
      { key: "fastest", label: "Fastest", show: (row) => element("strong", {}, row.fastest) },
      numberColumn("lead", "Faster by", (row) => percentGain(row.lead)),
      ...names.map(timeColumn),
    ];
    return {
      noun: "problem",
      rows,
      columns,
      csvKeys: columns.map((each) => each.key),
      textsOf: (row) => [row.problem, shapeOf(row), row.fastest],
    };
  }

  function loads(rows, linkTo) {
    const number = (key, label) => numberColumn(key, label, (row) => rounded(row[key]));
    const columns = [
      { key: "name", label: "Case", class: "wide", show: (row) => linkTo(row, row.name) },
      { key: "host", label: "Host" },
      number("burst_us", "In bursts (µs)"),
      number("time_us", "Sustained (µs)"),
      numberColumn("ratio", "Ratio", (row) => row.ratio && `${row.ratio.toFixed(3)}×`),
      number("energy_mj", "Energy per call (mJ)"),
      number("sm_clock_mhz", "Clock (MHz)"),
    ];
    return {
      noun: "case",
      rows,
      columns,
      csvKeys: ["case_id", "device_uuid", ...columns.map((each) => each.key)],
      textsOf: (row) => [row.name, row.host],
    };
  }

  function tuning(rows, linkTo) {
    const time = (key, label) => numberColumn(key, label, (row) => rounded(row[key]));
    const gain = (row) => [percentGain(row.gain), meter((row.gain - 1) / (rows[0].gain - 1))];
    const instance = (row) => [
      element("code", {}, `algo = ${row.best}`),
      row.kernel && element("small", {}, row.kernel),
    ];
    const columns = [
      { key: "name", label: "Case", class: "wide", show: (row) => linkTo(row, row.name) },
      numberColumn("gain", "Faster by", gain),
      time("default_us", "Default (µs)"),
      time("best_us", "Best (µs)"),
      { key: "best", label: "Best instance", class: "wide", show: instance },
    ];
    return {
      noun: "case",
      rows,
      columns,
      csvKeys: ["case_id", ...columns.map((each) => each.key), "kernel"],
      textsOf: (row) => [row.name, shapeOf(row), row.best, row.kernel],
    };
  }

  /** Build the tables of a view, and return the functions that make them follow the URL. */
  async function buildView(view) {
    const data = JSON.parse(view.querySelector("script.tables").text);
    const { run, env, sku } = view.dataset;
    const linkTo = ({ case_id: id, device_uuid: card }, text) =>
      element("a", { href: farm.link("case.html", { id, run, env, sku, card }) }, text);
    const updates = [farm.controls(view.querySelector("form"), [], {})];
    for (const [name, describe] of Object.entries({ shapes, backends, loads, tuning })) {
      if (!data[name]) continue;
      const table = describe(await farm.unpack(data[name]), linkTo, data);
      const container = view.querySelector(`.${name} .table`);
      const options = { noun: table.noun, prefix: `${name}-` };
      const show = farm.table(container, table.columns, table.csvKeys, `${name}.csv`, options);
      const search = farm.searcher(table.rows, table.textsOf);
      updates.push(() => show(search(state.get("search"))));
    }
    return updates;
  }

  const updatesOf = farm.memoize(buildView);
  farm.watchViews("This run timed no case on", async (view) => {
    for (const update of await updatesOf(view)) update();
  });
});
