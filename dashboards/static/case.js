// The Cases page. It shows the case that the URL names, or else a searchable table of all cases.
"use strict";

farm.showingErrors(async () => {
  const { badge, caseFigures, element, fill, memoize, rounded, spaced, state } = farm;
  const { resultKey, sidesOf, stackKey } = farm.caseSelection;
  const byId = (id) => document.getElementById(id);

  const index = await farm.load("cases");
  const runs = new Map(Object.entries(index.runs));
  const comparisons = new Map(Object.entries(index.comparisons));
  const stacks = new Map(
    index.stacks.map(([key, version, canary]) => [JSON.stringify(key), { version, canary }]),
  );

  const loadResults = memoize(async (number) => {
    const data = await farm.load(`cases-${number}`);
    const [cases, rows, replicates] = await Promise.all(
      [data.cases, data.rows, data.replicates].map(farm.unpack),
    );
    return {
      ...data,
      cases,
      rows,
      replicates: Map.groupBy(replicates, (replicate) => replicate.row),
    };
  });

  const loadComparison = memoize(async (key) =>
    farm.unpack((await farm.load(`comparison-${key}`)).cases),
  );

  /** Return the case's results, oldest first, with everything that the page shows about each. */
  function resultsOf(data, id) {
    const rows = data.rows
      .filter((row) => row.case_id === id)
      .map((row) => {
        const run = runs.get(row.run_id);
        const { version, canary } = stacks.get(stackKey(row)) ?? {};
        // The results of one series are joined by a line in the history.
        const series = [run.job, run.environments.length > 1 && row.environment, canary && "canary"]
          .filter(Boolean)
          .join(", ");
        const when = `${new Date(run.started).toISOString().slice(0, 16).replace("T", " ")} UTC`;
        const link = farm.link("case.html", {
          id,
          run: row.run_id,
          env: row.environment,
          sku: row.device_name,
          card: row.device_uuid,
        });
        return {
          ...row,
          run,
          version,
          series,
          when,
          link,
          label: `${when} · ${series}`,
          replicates: data.replicates.get(row.position) ?? [],
          wrong: data.wrong[row.position],
          short_kernel: row.kernel && data.kernels[row.kernel],
        };
      });
    const environmentIndex = (row) => row.run.environments.indexOf(row.environment);
    return rows.sort(
      (one, other) =>
        Date.parse(one.run.started) - Date.parse(other.run.started) ||
        environmentIndex(one) - environmentIndex(other),
    );
  }

  /** Say what the link names that this site does not have. */
  function showAbsent(id, { after, absent: [first, ...others] }) {
    const href = farm.link("case.html", { id });
    const advice = [
      "A dashboard has only the recent runs of one store. ",
      element("a", { href }, "Show the newest result of this case"),
    ];
    fill(
      byId("absent"),
      element("h2", {}, first),
      others.map((text) => element("p", {}, text)),
      !after && element("p", {}, advice),
    ).hidden = !first;
    byId("result").hidden = !after;
  }

  /** Show the comparison's verdict for the case, or else its open problem, or else its status. */
  function showVerdict(row, compared, comparisonKey, problem) {
    const outcome =
      row.status === "pass"
        ? `Passed${rounded(row.time_us, " µs").replace(/^(?=.)/, " in ")}.`
        : `${spaced(row.status)}${row.failed_check ? ` (${row.failed_check})` : ""}.`;
    const ratio =
      compared?.ratio &&
      `: ${compared.ratio.toFixed(3)}× the baseline's time ` +
        `(${compared.low.toFixed(3)} to ${compared.high.toFixed(3)})`;
    const knownIssue = (compared ?? problem ?? row).known_issue;
    const finding = compared
      ? `${spaced(compared.verdict)}${ratio || ""}.`
      : (problem?.text ?? outcome);
    const headline = knownIssue ? `${finding} Waived by a known issue.` : finding;
    const host =
      compared?.flag === "host_slower" &&
      `The host time is ${compared.host_ratio.toFixed(2)}× the baseline's.`;
    const why = compared?.cause || (row.status !== "pass" && row.message);
    const backLink =
      compared &&
      element(
        "a",
        { href: `comparison-${comparisonKey}.html` },
        comparisons.get(comparisonKey).title,
      );
    byId("verdict").dataset.state = knownIssue
      ? "known"
      : (!compared && problem?.state) || farm.stateOf(compared?.verdict ?? row.status);
    fill(
      byId("verdict"),
      element("h2", {}, headline[0].toUpperCase() + headline.slice(1)),
      host && element("p", {}, host),
      why ? element("p", {}, farm.breakable(`Why: ${why}`)) : null,
      knownIssue && element("p", {}, farm.issueText(knownIssue)),
      element(
        "p",
        { class: "muted" },
        backLink,
        backLink && " · ",
        [row.device_name, row.label].filter(Boolean).join(" · "),
      ),
    );
  }

  /** Fill the two drop-down lists that select the results to compare. */
  function showChoices(rows, { before, after }) {
    const several = (key) => new Set(rows.map((row) => row[key])).size > 1;
    // "GPU-" and eight digits are usually enough to distinguish two devices.
    const start = (uuid) => uuid?.slice(0, 12);
    const deviceLabel = (uuid) =>
      rows.some(({ device_uuid: other }) => other !== uuid && start(other) === start(uuid))
        ? uuid
        : start(uuid);
    const optionText = (row) =>
      [
        row.label,
        row.run_id.slice(-6),
        several("cache") && `${row.cache} cache`,
        several("device_name") && row.device_name,
        several("device_uuid") && deviceLabel(row.device_uuid),
      ]
        .filter(Boolean)
        .join(" · ");
    const list = (name, label, selected, onSelect) => {
      const options = rows
        .toReversed()
        .map((row) =>
          element("option", { value: resultKey(row), selected: row === selected }, optionText(row)),
        );
      const onchange = ({ target }) =>
        onSelect(rows.find((row) => resultKey(row) === target.value));
      return element(
        "label",
        {},
        label,
        element(
          "select",
          { name, onchange },
          selected ? null : element("option", {}, "none"),
          options,
        ),
      );
    };
    const focused = byId("choices").contains(document.activeElement) && document.activeElement.name;
    const selectAfter = (row) =>
      state.set({
        run: row.run_id,
        env: row.environment,
        sku: row.device_name,
        card: row.device_uuid,
        pair: "",
      });
    fill(
      byId("choices"),
      list("before", "Before", before, (row) => state.set({ against: resultKey(row) })),
      list("after", "After", after, selectAfter),
    );
    byId("choices").hidden = rows.length < 2;
    if (focused) byId("choices").elements[focused].focus();
  }

  function showSides({ before, after }) {
    const error = (key) => (row) =>
      row[key] !== null &&
      `${row[key].toExponential(2)}, bound ${row[`${key}_bound`].toExponential(2)}`;
    const kernel = (row) =>
      row.kernel && [
        element("code", {}, farm.breakable(row.short_kernel)),
        row.kernel !== row.short_kernel &&
          element(
            "details",
            {},
            element("summary", {}, "Full name"),
            element("code", {}, row.kernel),
          ),
      ];
    // Each line has a label and its content. If it also has a key, a change in that key is marked.
    const lines = [
      [
        "Run",
        (row) => [
          row.run.page ? element("a", { href: row.run.page }, row.run_id) : row.run_id,
          element("small", {}, row.series),
        ],
      ],
      ["Version", (row) => row.version, "version"],
      [
        "Device",
        (row) =>
          row.device_uuid && [
            row.device_name,
            element("small", {}, `${row.host} · ${row.device_uuid}`),
          ],
      ],
      [
        "Status",
        (row) => [
          badge(row.status, row.known_issue),
          row.message && element("small", {}, row.message),
        ],
      ],
      [
        "Time",
        (row) =>
          row.time_us !== null && `${rounded(row.time_us)} µs, ${rounded(row.tflops)} TFLOP/s`,
      ],
      ["Energy per call", (row) => rounded(row.energy_mj, " mJ")],
      ["Cache", (row) => row.cache, "cache"],
      ["Host time", (row) => rounded(row.host_us, " µs")],
      ["Kernel", kernel, "kernel"],
      ["Launch grid", (row) => row.grid, "grid"],
      ["Clock", (row) => rounded(row.sm_clock_mhz, " MHz")],
      ["Worst element's error", error("max_error")],
      ["Frobenius error", error("frobenius_error")],
    ];
    const sides = [before, after].filter(Boolean);
    const body = lines
      .filter(([, show]) => sides.some(show))
      .map(([label, show, key]) => {
        const differs = key && before?.[key] && after[key] && before[key] !== after[key];
        const head = element("th", { scope: "row", class: differs && "differs" }, label);
        return element(
          "tr",
          {},
          head,
          sides.map((row) => element("td", {}, show(row))),
        );
      });
    const headers = ["", ...(before ? ["Before", "After"] : ["Result"])].map((label) =>
      element("th", { scope: "col" }, label),
    );
    fill(
      byId("side-by-side"),
      element(
        "table",
        { class: "equal-columns" },
        element("thead", {}, element("tr", {}, headers)),
        element("tbody", {}, body),
      ),
    );
    byId("sides").querySelector("h2").textContent = before ? "Before and after" : "Result";
  }

  function showWrongElements({ wrong }) {
    byId("wrong").hidden = !wrong?.elements.length;
    if (!wrong) return;
    const line = (tag, cells) =>
      element(
        "tr",
        {},
        cells.map((cell) => element(tag, {}, cell)),
      );
    const table = element(
      "table",
      { class: "nowrap elements" },
      element("thead", {}, line("th", ["Element", "Got", "Expected"])),
      element(
        "tbody",
        {},
        wrong.elements.map((cells) => line("td", cells)),
      ),
    );
    const more =
      wrong.count > wrong.elements.length &&
      element(
        "p",
        { class: "caption" },
        `These are the first ${wrong.elements.length}. Indices start at 0.`,
      );
    fill(
      byId("wrong"),
      element("h2", {}, farm.counted(wrong.count, "wrong element")),
      element("div", { class: "scroll" }, table),
      more,
    );
  }

  const shellQuote = (word) =>
    /^[\w/][\w./:=+-]*$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`;

  byId("copy").onclick = async ({ target }) => {
    getSelection().selectAllChildren(byId("replay"));
    // The clipboard is unavailable over plain HTTP from another machine. The text is selected so
    // that the user can copy it.
    const written = await navigator.clipboard?.writeText(byId("replay").textContent).then(
      () => true,
      () => false,
    );
    target.textContent = written ? "Copied" : "Press Ctrl-C";
  };

  function showCase(data, axes, comparedCases) {
    const { case_id: id, name, suite, position, ...others } = axes;
    const rows = resultsOf(data, id);
    const sides = sidesOf(rows, comparisons.get(state.get("pair")));
    const { before, after } = sides;
    document.title = `${name} · gemm-farm`;
    byId("name").textContent = name;
    fill(byId("facts"), `Suite ${suite} · `, element("code", {}, id));
    fill(
      byId("axes"),
      Object.entries(others).map(([axis, value]) =>
        element("div", {}, element("dt", {}, axis), element("dd", {}, value)),
      ),
    );
    showAbsent(id, sides);
    if (!after) return;
    const isCompared = (row) =>
      sides.compared && row.case_id === id && row.sku === after.device_name;
    const problem = data.problems[id]?.find(
      ({ run, environment, sku }) =>
        run === after.run_id && environment === after.environment && sku === after.device_name,
    );
    showVerdict(after, comparedCases.find(isCompared), state.get("pair"), problem);
    showChoices(rows, sides);
    showSides(sides);
    showWrongElements(after);
    const otherSkus = rows.some(
      (row) => row.run === after.run && row.device_name !== after.device_name,
    );
    const run =
      otherSkus && after.device_name ? `${after.run_id},device=${after.device_name}` : after.run_id;
    const options = { store: byId("replay").dataset.store, run, environment: after.environment };
    const words = Object.entries(options).map(([key, value]) => [
      " ",
      element("span", { class: "nowrap" }, `--${key}`),
      ` ${shellQuote(value)}`,
    ]);
    fill(byId("replay"), `farm replay ${id}`, words);
    byId("copy").textContent = "Copy";

    for (const figure of byId("case").querySelectorAll("figure")) Plotly.purge(figure);
    const [history, replicates, errors] = [
      byId("history"),
      byId("setups").lastChild,
      byId("errors").lastChild,
    ].map((container) => fill(container));
    const bySku = [
      ...Map.groupBy(rows, (row) => `${row.device_name ?? "No device"}, ${row.cache} cache`),
    ];
    for (const [title, group] of bySku.sort(
      ([, one], [, other]) => other.includes(after) - one.includes(after),
    )) {
      history.append(element("h3", {}, title));
      caseFigures.history(
        history,
        group,
        (data.changes[id] ?? []).filter((change) => change.sku === group[0].device_name),
        after,
      );
    }
    caseFigures.replicates(replicates, before ? sides.all : { "this result": sides.all.after });
    caseFigures.errors(errors, before ? { before, after } : { "this result": after });
  }

  await state.watch(async () => {
    const [hash, id, comparisonKey] = [location.hash, state.get("id"), state.get("pair")];
    const data = /^[0-9a-f]{2}/.test(id)
      ? await loadResults(parseInt(id.slice(0, 2), 16) % index.files)
      : null;
    const matching = data?.cases.filter((each) => each.case_id.startsWith(id)) ?? [];
    const axes = matching.length === 1 ? matching[0] : null;
    const [compared, showCaseTable] = await Promise.all([
      axes && comparisons.has(comparisonKey) ? loadComparison(comparisonKey) : [],
      axes ? null : farm.loadCaseFinder(),
    ]);
    // The URL may have changed while the data was loading.
    if (hash !== location.hash) return;
    byId("case").hidden = !axes;
    byId("finder").hidden = Boolean(axes);
    if (axes) return showCase(data, axes, compared);
    document.title = "Cases · gemm-farm";
    byId("lost").hidden = !id;
    byId("lost").firstChild.textContent = matching.length
      ? `The ids of ${farm.counted(matching.length, "case")} begin with ${id}.`
      : `No run in this dashboard has the case ${id}.`;
    showCaseTable();
  });
});
