// Everything from the cluster reaches the page as a text node, through `element`.
const POLL_MS = 2000;
const WINDOW_MS = 30 * 60 * 1000;
const TONES = ["bad", "warn", "busy", "good", "idle"];
const TABLE_TONES = { Streaming: "good", Copied: "good", Copying: "busy", Pending: "idle", Suspended: "idle", Failed: "bad" };

const token = new URLSearchParams(location.search).get("token");
const samples = new Map();
const drawn = new Map();
let pipelines = [];

const $ = (id) => document.getElementById(id);
const idOf = (pipeline) => `${pipeline.namespace}/${pipeline.name}`;
const conditionsOf = (pipeline) => pipeline.status?.conditions ?? [];
const badge = (tone, text) => element("span", { class: `badge ${tone}` }, text);
const since = (time) => duration(Math.max(0, (Date.now() - Date.parse(time)) / 1000));
const count = (number) => Math.round(number).toLocaleString("en");

function element(tag, attributes, ...children) {
  const drawing = ["svg", "polyline", "polygon"].includes(tag);
  const node = drawing ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children.flat().filter((child) => child));
  return node;
}

// A part is replaced only when it has changed, so that selected text stays selected.
function draw(id, ...children) {
  const fresh = element("div", {}, ...children);
  if (drawn.get(id) === fresh.innerHTML) return;
  drawn.set(id, fresh.innerHTML);
  $(id).replaceChildren(...fresh.childNodes);
}

async function api(path, body) {
  const headers = { authorization: `Bearer ${token}`, "content-type": "application/json" };
  const request = { method: body ? "POST" : "GET", headers, body, signal: AbortSignal.timeout(15000) };
  const response = await fetch(`/api/${path}`, request);
  if (!response.ok) throw new Error(await response.text());
  return response;
}

function bytes(number) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(1, number)) / 10));
  return `${+(number / 1024 ** power).toFixed(1)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

function duration(seconds) {
  const [size, unit] = [[86400, "d"], [3600, "h"], [60, "min"]].find(([size]) => seconds >= 2 * size) ?? [1, "s"];
  return `${Math.round(seconds / size)} ${unit}`;
}

// Conditions hold faults as "Reason: message\nfix: what to do", with a blank line between two.
function faultsOf(pipeline) {
  const faults = new Map();
  for (const { type, status, message } of conditionsOf(pipeline)) {
    for (const text of message.split("\n\n")) {
      const [, reason, cause, fix] = text.match(/^(\w+): (.*)\nfix: (.*)$/s) ?? [];
      const warning = type === "SourceValid" && status === "True";
      if (fix && !faults.has(text)) faults.set(text, { reason, cause, fix, warning });
    }
  }
  return [...faults.values()].sort((one, other) => one.warning - other.warning);
}

function toneOf(pipeline) {
  const holds = (name) => conditionsOf(pipeline).some(({ type, status }) => type === name && status === "True");
  if (holds("Stalled")) return "bad";
  if (faultsOf(pipeline).some((fault) => !fault.warning)) return "warn";
  if (holds("Ready")) return "good";
  return pipeline.status?.phase === "Suspended" ? "idle" : "busy";
}

function sample(pipeline) {
  const { lagSeconds: lag, slot, changes } = pipeline.status ?? {};
  const now = Date.now();
  const kept = (samples.get(idOf(pipeline)) ?? []).filter(({ time }) => now - time < WINDOW_MS);
  // The count moves only when the operator writes the status, so a rate needs a longer base than one poll.
  const base = kept.findLast(({ time }) => now - time >= 60000) ?? kept[0];
  const known = base && changes >= base.changes;
  const rate = known ? ((changes - base.changes) * 1000) / (now - base.time) : undefined;
  samples.set(idOf(pipeline), [...kept, { time: now, lag, retained: slot?.retainedBytes, changes, rate }]);
}

// Below `floor` a figure is no news, so it must not fill the chart.
function chart(title, history, field, spell, floor) {
  const points = history.filter((point) => point[field] !== undefined);
  const peak = Math.max(0, ...points.map((point) => point[field]));
  const [start, end] = [history[0].time, history.at(-1).time];
  const x = (point) => (100 * (point.time - start)) / (end - start || 1);
  const line = points.map((point) => `${x(point)},${100 - (100 * point[field]) / Math.max(peak, floor)}`).join(" ");
  const area = points.length ? `${x(points[0])},100 ${line} ${x(points.at(-1))},100` : "";
  const latest = history.at(-1)[field];
  return element("div", { class: "card" },
    element("div", { class: "row" }, title, element("b", {}, latest === undefined ? "–" : spell(latest))),
    element("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none", role: "img", "aria-label": title },
      element("polygon", { points: area }), element("polyline", { points: line })),
    element("small", {}, `last ${duration((end - start) / 1000)} · peak ${spell(peak)}`));
}

function copyable(text) {
  const button = element("button", {}, "Copy");
  button.onclick = async () => {
    await navigator.clipboard.writeText(text);
    button.textContent = "Copied";
  };
  return element("div", { class: "row copyable" }, element("pre", {}, text), button);
}

function notice(tone, title, text, fix) {
  return element("div", { class: `card fault ${tone}` }, element("b", {}, title), " ", text, fix && copyable(fix));
}

function table(title, header, rows) {
  const row = (tag, cells) => element("tr", {}, cells.map((cell) => element(tag, {}, cell)));
  if (!rows.length) return [];
  return [element("h2", {}, title), element("table", {}, row("th", header), rows.map((cells) => row("td", cells)))];
}

function tableRow({ name, target, state, copiedRows, estimatedRows, changes, message, fault }) {
  const progress = state === "Copying" && estimatedRows && element("progress", { max: estimatedRows, value: copiedRows });
  const copied = [count(copiedRows), " ", progress];
  const note = fault ? `${fault.reason}: ${fault.message}` : message;
  return [name, target, badge(TABLE_TONES[state] ?? "warn", state), copied, count(changes), note];
}

function drawList(chosen) {
  const unwell = pipelines.filter((pipeline) => ["bad", "warn"].includes(toneOf(pipeline))).length;
  document.title = unwell ? `(${unwell}) Tailrace` : "Tailrace";
  $("summary").textContent = `${pipelines.length} in all, ${unwell || "none"} in trouble`;
  const shown = pipelines.filter((pipeline) => idOf(pipeline).includes($("filter").value));
  draw("pipelines", shown.map((pipeline) => {
    const { phase = "Pending", lag, slot } = pipeline.status ?? {};
    const fault = faultsOf(pipeline).find(({ warning }) => !warning);
    const figures = [pipeline.namespace, fault?.reason, lag && `lag ${lag}`, slot && `WAL ${bytes(slot.retainedBytes)}`];
    return element("a", { href: `#${idOf(pipeline)}`, ...(pipeline === chosen && { "aria-current": "page" }) },
      element("div", { class: "row" }, element("b", {}, pipeline.name), badge(toneOf(pipeline), phase)),
      element("small", {}, figures.filter((figure) => figure).join(" · ")));
  }));
}

function drawDetail(pipeline) {
  const { phase = "Pending", observedGeneration, slot, spoolBytes, tables = [], tableCounts } = pipeline.status ?? {};
  const history = samples.get(idOf(pipeline));
  const ready = conditionsOf(pipeline).find(({ type }) => type === "Ready");
  draw("heading", element("h1", {}, idOf(pipeline)), badge(toneOf(pipeline), phase),
    ready?.status === "False" && element("small", {}, `Not ready for ${since(ready.lastTransitionTime)}.`),
    pipeline.statusWrittenAt && element("small", {}, `The operator last wrote ${since(pipeline.statusWrittenAt)} ago.`),
    observedGeneration !== pipeline.generation && element("small", {}, "The operator has not seen the latest spec."));
  draw("faults", faultsOf(pipeline).map(({ reason, cause, fix, warning }) =>
    notice(warning ? "warn" : "bad", reason, cause, fix)));
  draw("charts", chart("Lag", history, "lag", duration, 10), chart("Retained WAL", history, "retained", bytes, 2 ** 22),
    chart("Changes, minute's mean", history, "rate", (rate) => `${count(rate)} /s`, 10));
  const checks = conditionsOf(pipeline).filter(({ type }) => !["Stalled", "Reconciling", "Degraded", "Suspended"].includes(type));
  draw("facts",
    checks.map(({ type, status }) => badge({ True: "good", False: "bad" }[status] ?? "idle", `${type}: ${status}`)),
    slot && element("small", {},
      `Slot ${slot.name} on ${slot.address} · ${slot.active ? "active" : "idle"} · ${slot.walStatus} · `,
      `${bytes(slot.lagBytes)} behind`, slot.stale && ", when it could last be read"),
    spoolBytes > 0 && element("small", {}, `${bytes(spoolBytes)} of changes wait in the spool`));
  const title = tableCounts?.total > tables.length ? `Tables (${tables.length} of ${tableCounts.total})` : "Tables";
  draw("tables", table(title, ["Table", "Target", "State", "Rows copied", "Changes", "Note"], tables.map(tableRow)));
}

function chosenPipeline() {
  return location.hash ? pipelines.find((pipeline) => `#${idOf(pipeline)}` === location.hash) : pipelines[0];
}

async function drawEvents(pipeline) {
  try {
    const events = await (await api(`events/${idOf(pipeline)}`)).json();
    const rows = events.sort((one, other) => Date.parse(other.time) - Date.parse(one.time)).slice(0, 30)
      .map(({ time, type, reason, note }) =>
        [new Date(time).toLocaleTimeString(), badge(type === "Warning" ? "warn" : "idle", reason), note]);
    if (pipeline === chosenPipeline()) draw("events", table("Events", ["Time", "Reason", "Note"], rows));
  } catch (error) {
    draw("events", element("h2", {}, "Events"), notice("idle", "Not available", error.message));
  }
}

function drawPage() {
  const pipeline = chosenPipeline();
  $("builder").hidden = location.hash !== "#new";
  $("detail").hidden = !$("builder").hidden;
  drawList(pipeline);
  if (pipeline) {
    drawDetail(pipeline);
    return drawEvents(pipeline);
  }
  for (const part of $("detail").children) draw(part.id);
  draw("heading", element("h1", {}, location.hash ? "No such pipeline" : "No pipelines here"));
}

async function poll() {
  try {
    const listed = await (await api("pipelines")).json();
    const urgency = (pipeline) => TONES.indexOf(toneOf(pipeline));
    pipelines = listed.pipelines.sort((one, other) => urgency(one) - urgency(other));
    pipelines.forEach(sample);
    document.forms[0].elements.namespace.defaultValue = listed.namespace;
    $("outage").hidden = true;
    await drawPage();
  } catch (error) {
    $("outage").textContent = `What you see is out of date: ${error.message}`;
    $("outage").hidden = false;
  }
  setTimeout(poll, POLL_MS);
}

// Fields left empty are undefined, and so are left out of the JSON.
function manifestOf(form) {
  const field = Object.fromEntries([...new FormData(form)].map(([name, value]) => [name, value.trim() || undefined]));
  const tables = (field.tables ?? "").split("\n").map((line) => line.trim()).filter((line) => line)
    .map((line) => (/^\/.+\/$/.test(line) ? { pattern: line.slice(1, -1) } : { name: line }));
  const credentialsSecretRef = field.credentials && { name: field.credentials };
  const s3 = (field.endpoint || credentialsSecretRef) && { endpoint: field.endpoint, credentialsSecretRef };
  return {
    apiVersion: "tailrace.dev/v1alpha1",
    kind: "CdcPipeline",
    metadata: { name: field.name, namespace: field.namespace },
    spec: {
      source: { uri: field.uri, passwordSecretRef: field.secret && { name: field.secret, key: field.key } },
      tables,
      destination: { iceberg: { warehouse: field.warehouse, s3 } },
      commitInterval: field.interval,
    },
  };
}

document.forms[0].onsubmit = async (event) => {
  event.preventDefault();
  try {
    const yaml = await (await api("manifest", JSON.stringify(manifestOf(event.target)))).text();
    draw("result", notice("good", "Accepted", "by the API server", yaml));
  } catch (error) {
    draw("result", notice("bad", "Refused", element("pre", {}, error.message)));
  }
};
$("filter").oninput = () => drawList(chosenPipeline());
onhashchange = drawPage;
poll();
