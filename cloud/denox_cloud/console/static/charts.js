// Draws trends and Pareto fronts with Plotly. `ask` and `byId` come from console.js.
"use strict";

const colour = (name) => getComputedStyle(document.body).getPropertyValue(`--${name}`);
const [INK, READING, BAND, RULE, ALARM] = ["ink", "reading", "band", "rule", "alarm"].map(colour);
const CONFIG = { displayModeBar: false, responsive: true, doubleClick: false, showTips: false };
const AXIS = { gridcolor: "#e2e3e5", linecolor: RULE, zeroline: false, exponentformat: "none" };
const STROKES = {
  reading: { color: READING, width: 1.2 },
  forecast: { color: READING, width: 0 },
  demand: { color: INK, width: 0.8, shape: "hv" },
  advice: { color: INK, width: 1.5, dash: "dot" },
  average: { color: INK, width: 2.5 },
  exceeded: { color: ALARM, width: 4 },
  limit: { color: INK, width: 1.2, dash: "dash" },
};

// Plotly reads tags and %{...} in its labels, so a user's text reaches it as character references.
const plain = (text) => text.replace(/[&<>%]/g, (sign) => `&#${sign.codePointAt(0)};`);
const element = (tag, values) => Object.assign(document.createElement(tag), values);
const layoutOf = (height, margin, keys) => ({
  height,
  margin,
  showlegend: false,
  paper_bgcolor: "#0000",
  plot_bgcolor: "#fcfcfc",
  font: { family: "system-ui, sans-serif", size: 12, color: INK },
  ...keys,
});

// A filled shape for each unbroken stretch, since a fill between two lines would bridge their gaps.
function band({ times, low, high }) {
  const [x, y] = [[], []];
  let first = 0;
  for (let at = 0; at <= times.length; at++) {
    if (low[at] != null && high[at] != null) continue;
    const stretch = times.slice(first, at);
    if (stretch.length) {
      x.push(...stretch, ...[...stretch].reverse(), null);
      y.push(...high.slice(first, at), ...low.slice(first, at).reverse(), null);
    }
    first = at + 1;
  }
  return { x, y, mode: "none", fill: "toself", fillcolor: BAND, hoverinfo: "skip" };
}

function tracesOf({ lines, unit }, clock) {
  const timed = (line) => (line.kind === "average" ? "" : " at %{customdata}");
  const strokes = lines.map((line) => ({
    x: line.times,
    y: line.values,
    mode: line.values.length > 1 ? "lines" : "markers",
    line: STROKES[line.kind],
    ...(["limit", "exceeded"].includes(line.kind)
      ? { hoverinfo: "skip" }
      : {
          customdata: line.times.map(clock),
          hovertemplate: `${line.name.split(",")[0]}: %{y:.4~r} ${plain(unit)}${timed(line)}<extra></extra>`,
        }),
  }));
  return [...lines.filter((line) => line.low).map(band), ...strokes];
}

function watchTrends(section) {
  // Swedish spells dates as ISO does.
  const format = new Intl.DateTimeFormat("sv", { timeZone: section.dataset.zone, dateStyle: "short", timeStyle: "medium" });
  const spelt = new Map();
  const clock = (time) => spelt.get(time) ?? spelt.set(time, format.format(time * 1000)).get(time);
  const view = new URLSearchParams(location.search);
  if (!view.has("span")) view.set("span", "28800s");
  let [shown, asked] = [null, 0];

  function change(keys) {
    for (const [key, value] of Object.entries(keys)) value ? view.set(key, value) : view.delete(key);
    history.replaceState(null, "", `?${view}`);
    load();
  }

  function zoom({ "xaxis.range[0]": start, "xaxis.range[1]": end }) {
    if (end) change({ span: `${Math.max(60, Math.round(end - start))}s`, end: Math.round(end) });
  }

  async function drawPanel(panel, place) {
    const known = byId("panels").children[place];
    const figure = known ?? byId("panels").appendChild(element("figure"));
    if (!known) figure.append(element("figcaption"), element("div"));
    figure.firstChild.replaceChildren(
      element("h3", { textContent: panel.unit ? `${panel.tag} (${panel.unit})` : panel.tag }),
      ...panel.lines.map((line) => element("span", { className: line.kind, textContent: line.name })),
    );
    const ticks = { tickvals: Object.keys(shown.ticks).map(Number), ticktext: Object.values(shown.ticks) };
    const layout = layoutOf(place ? 150 : 230, { l: 48, r: 24, t: 4, b: 24 }, {
      hovermode: "x unified",
      hoverlabel: { bgcolor: "#fff", bordercolor: RULE },
      xaxis: { ...AXIS, ...ticks, range: [shown.start, shown.end], unifiedhovertitle: { text: " " } },
      yaxis: { ...AXIS, fixedrange: true },
    });
    const plot = await Plotly.react(figure.lastChild, tracesOf(panel, clock), layout, CONFIG);
    if (!known) plot.on("plotly_relayout", zoom);
  }

  async function load() {
    const turn = ++asked;
    section.setAttribute("aria-busy", true);
    for (const button of section.querySelectorAll("[data-span]")) {
      button.setAttribute("aria-pressed", button.dataset.span === view.get("span"));
    }
    byId("latest").setAttribute("aria-pressed", !view.has("end"));
    try {
      const trends = await (await ask(`${section.dataset.source}?${view}`)).json();
      if (turn !== asked) return;
      shown = trends;
      spelt.clear();
      for (const figure of [...byId("panels").children].slice(shown.panels.length)) {
        Plotly.purge(figure.lastChild);
        figure.remove();
      }
      await Promise.all(shown.panels.map(drawPanel));
      byId("window").textContent = `${clock(shown.start)} to ${clock(shown.end)}. ${shown.note}`;
      byId("window").className = "quiet";
    } catch (error) {
      if (turn !== asked) return;
      byId("window").textContent = `Stale. The trends could not be loaded: ${error.message}`;
      byId("window").className = "banner warning";
    }
    section.setAttribute("aria-busy", false);
  }

  section.addEventListener("click", ({ target }) => {
    const { span, shift } = target.dataset ?? {};
    if (span) change({ span });
    if (shift && shown) change({ end: Math.round(shown.end + (shift * (shown.end - shown.start)) / 2) });
    if (target.id === "latest") change({ end: (byId("day").value = "") });
  });
  byId("day").onchange = ({ target }) => target.validity.valid && change({ end: target.value && `${target.value}T23:59:59` });
  byId("extra").value = view.get("tag") ?? "";
  byId("extra").onchange = ({ target }) => change({ tag: target.value });

  // A live view is drawn again when there is news, but a long one only every five minutes.
  let [drawnAt, drawnFor] = [Date.now(), byId("now").textContent];
  document.addEventListener("refreshed", () => {
    const due = !shown || shown.step <= 300 || Date.now() - drawnAt > 300_000;
    const news = byId("now").textContent !== drawnFor || byId("window").className !== "quiet";
    if (view.has("end") || !due || !news || section.getAttribute("aria-busy") === "true") return;
    [drawnAt, drawnFor] = [Date.now(), byId("now").textContent];
    load();
  });
  load();
}

async function drawFronts(grid) {
  const { loads } = await (await ask(grid.dataset.source)).json();
  const titled = (text) => ({ ...AXIS, fixedrange: true, automargin: true, title: { text: plain(text), font: { size: 12 } } });
  const points = (settings, marker) => ({
    x: settings.map((each) => each.nox),
    y: settings.map((each) => each.efficiency),
    mode: "markers",
    marker,
    hovertemplate: `${plain(grid.dataset.nox)} %{x:.4~r}<br>${plain(grid.dataset.efficiency)} %{y:.2f}<extra></extra>`,
  });
  loads.forEach(({ front, usual, chosen }, place) => {
    const traces = [
      points(front, { color: READING, size: 5 }),
      points([usual], { color: INK, size: 10, symbol: "square-open" }),
      points([chosen], { color: INK, size: 12, symbol: "diamond" }),
    ];
    const axes = { xaxis: titled(grid.dataset.nox), yaxis: titled(grid.dataset.efficiency) };
    Plotly.newPlot(grid.children[place].lastChild, traces, layoutOf(240, { l: 60, r: 10, t: 4, b: 44 }, axes), CONFIG);
  });
}

if (byId("trends")) watchTrends(byId("trends"));
if (byId("fronts")) drawFronts(byId("fronts"));
