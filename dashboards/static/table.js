// Filters, and a table with sorting, paging and CSV export. All their state is in the URL.
"use strict";

{
  const { element, fill, state } = farm;
  const ROWS_PER_PAGE = 25;
  const collator = new Intl.Collator("en", { numeric: true });

  /**
   * Fill the form with a search box, and with one drop-down list per facet. `facets` maps a key of
   * the rows to its label, and `searchKeys` are the keys that the search looks in.
   * Return a function that returns the rows that match the filters in the URL.
   */
  farm.filters = (form, rows, facets, searchKeys) => {
    const control = (tag, name, attributes, ...children) => {
      const oninput = ({ target }) => state.set({ [name]: target.value, page: "" });
      return element(tag, { name, oninput, ...attributes }, ...children);
    };
    const lists = Object.entries(facets).map(([key, label]) => {
      const values = [...new Set(rows.map((row) => row[key]))].sort(collator.compare);
      const format = key === "verdict" ? farm.spaced : String;
      const options = values.map((value) => element("option", { value }, format(value)));
      const list = control("select", key, {}, element("option", { value: "" }, "all"), options);
      return element("label", {}, label, list);
    });
    const search = control("input", "search", {
      type: "search",
      placeholder: "Words, such as bf16 TN 4096",
    });
    fill(form, element("label", {}, "Search", search), lists);

    return () => {
      for (const each of form.elements) {
        const value = state.get(each.name);
        // A link may have a value that no row has. Add it, to show why the table is empty.
        if (each.options && ![...each.options].some((option) => option.value === value)) {
          each.append(element("option", { value }, value));
        }
        if (each.value !== value) each.value = value;
      }
      const active = Object.keys(facets)
        .map((key) => [key, state.get(key)])
        .filter(([, value]) => value);
      const words = state.get("search").toLowerCase().split(/\s+/).filter(Boolean);
      const text = (row) =>
        (row.searchText ??= searchKeys
          .map((key) => row[key])
          .join(" ")
          .toLowerCase());
      return rows.filter(
        (row) =>
          active.every(([key, value]) => row[key] === value) &&
          words.every((word) => text(row).includes(word)),
      );
    };
  };

  function csvCell(value) {
    if (typeof value === "number")
      return Number.isInteger(value) ? value : Number(value.toPrecision(7));
    // A spreadsheet would evaluate a cell that begins like a formula, so prefix it with a quote.
    const text = String(value ?? "").replace(/^(?= *[=+\-@\t\r])/, "'");
    return /[",;\t\r\n]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
  }

  function saveCsv(rows, keys, fileName) {
    const lines = [keys, ...rows.map((row) => keys.map((key) => csvCell(row[key])))];
    // Without a byte order mark, Excel reads the file in the local code page.
    const file = new Blob(["\ufeff", ...lines.map((line) => `${line.join(",")}\r\n`)], {
      type: "text/csv",
    });
    element("a", { href: URL.createObjectURL(file), download: fileName }).click();
  }

  /**
   * Create a table in the container. A column has a `key` and a `label`. It may also have a CSS
   * `class`, `show(row)` for its content, and `rank(row)` for its sort order.
   * Return a function that shows rows. They keep their order unless the URL has a `sort`.
   */
  farm.table = (container, columns, csvKeys, fileName) => {
    let ordered = [];
    let page = 1;
    const sortedBy = () => [
      state.get("sort").replace(/^-/, ""),
      state.get("sort").startsWith("-") ? -1 : 1,
    ];
    const headers = columns.map(({ key, label, class: className }) => {
      // The first click sorts numbers in descending order, because the largest matter most.
      const [first, second] = className === "number" ? [`-${key}`, key] : [key, `-${key}`];
      const onclick = () =>
        state.set({ sort: state.get("sort") === first ? second : first, page: "" });
      return element(
        "th",
        { scope: "col", class: className },
        element("button", { onclick }, label),
      );
    });
    const body = element("tbody");
    const count = element("span", { role: "status" });
    const pageButton = (label, by) =>
      element("button", { onclick: () => state.set({ page: page + by }) }, label);
    const [previous, next] = [pageButton("Previous", -1), pageButton("Next", 1)];
    const saveButton = element(
      "button",
      { onclick: () => saveCsv(ordered, csvKeys, fileName) },
      "Save as CSV",
    );
    const table = element("table", {}, element("thead", {}, element("tr", {}, headers)), body);
    fill(
      container,
      element("div", { class: "paging" }, count, saveButton, previous, next),
      element("div", { class: "scroll" }, table),
    );

    return (rows) => {
      const [key, sign] = sortedBy();
      const column = columns.find((each) => each.key === key);
      const rank = column?.rank ?? ((row) => row[key]);
      const compare = (one, other) => {
        if (one === null || other === null) return (one === null) - (other === null);
        return sign * (typeof one === "number" ? one - other : collator.compare(one, other));
      };
      ordered = column ? rows.toSorted((one, other) => compare(rank(one), rank(other))) : rows;
      headers.forEach((header, index) => {
        header.ariaSort =
          columns[index] === column ? (sign > 0 ? "ascending" : "descending") : null;
      });
      const pages = Math.max(1, Math.ceil(rows.length / ROWS_PER_PAGE));
      page = Math.min(Math.max(parseInt(state.get("page")) || 1, 1), pages);
      const start = (page - 1) * ROWS_PER_PAGE;
      const shown = ordered.slice(start, start + ROWS_PER_PAGE);
      const cell = (row, each) =>
        element("td", { class: each.class }, each.show ? each.show(row) : row[each.key]);
      fill(
        body,
        shown.map((row) =>
          element(
            "tr",
            {},
            columns.map((each) => cell(row, each)),
          ),
        ),
      );
      const range =
        pages > 1
          ? `${farm.withCommas(start + 1)} to ${farm.withCommas(start + shown.length)} of `
          : "";
      count.textContent = rows.length
        ? range + farm.counted(rows.length, "case")
        : "No case matches.";
      previous.disabled = page === 1;
      next.disabled = page === pages;
      previous.hidden = next.hidden = pages === 1;
    };
  };
}
