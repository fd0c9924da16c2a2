// Labels come from model files, so all text goes in through `textContent`.

import { enableDrawing } from "./rules.js";

const byId = (id) => document.getElementById(id);
const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

let token = sessionStorage.getItem("token") ?? "";
// A panel for each live source.
let cameras = [];
// The dropped picture that is shown in the cameras' place.
let chosen = null;
// The list's entry for each event that it shows, by the event's ID.
let entries = new Map();

const MOST_EVENTS = 12;
const login = () => (token ? { Authorization: `Bearer ${token}` } : {});

// Fetches JSON from the server. Throws an error to show, and opens the login form if a token is needed.
async function call(path, options = {}) {
  const response = await fetch(path, { ...options, headers: login() }).catch(() => {
    throw new Error("The server does not answer.");
  });
  byId("login").hidden = response.status !== 401;
  if (response.status === 401) throw new Error(token ? "That token is wrong." : "This server needs its token.");
  const body = await response.json();
  if (!response.ok) throw new Error([body.error, body.hint].filter(Boolean).join("\n"));
  return body;
}

// Shows `text` as the page's error, or hides the error if there is no text.
function complain(text) {
  byId("problem").textContent = text ?? "";
  byId("problem").hidden = !text;
}

function span(className, textContent) {
  return Object.assign(document.createElement("span"), { className, textContent });
}

function legendRow({ id, label, value, color }) {
  const row = document.createElement("li");
  if (color) {
    const swatch = span("swatch", "");
    swatch.style.background = color[3] ? `rgb(${color.slice(0, 3)})` : "none";
    row.append(swatch);
  }
  row.append(span("id", id ?? ""), span("label", label), span("part", value));
  return row;
}

// Shows the model's name, release, backend and precision in the page's heading.
function describe({ model, release, backend, precision }) {
  document.title = `${model} - jrun`;
  byId("model").textContent = model;
  byId("details").textContent = [release && `release ${release}`, backend, precision].filter(Boolean).join(" · ");
}

function newPanel(name, message) {
  const panel = byId("panel").content.firstElementChild.cloneNode(true);
  panel.querySelector(".name").textContent = name;
  blank(panel, message);
  return panel;
}

// Puts an image, its legend and the text `rate` into `panel`. With no image, `message` is shown.
function fill(panel, { image, legend }, rate, message) {
  Object.assign(panel.querySelector(".image"), { src: image ?? "", hidden: !image });
  Object.assign(panel.querySelector(".empty"), { textContent: message, hidden: Boolean(image) });
  panel.querySelector(".rate").textContent = rate;
  panel.querySelector(".legend").replaceChildren(...legend.map(legendRow));
}

// Empties `panel`, and shows `message` in it.
function blank(panel, message) {
  fill(panel, { legend: [] }, "", message);
}

// Shows `view`, a reply from one of the server's view routes, in `panel`.
function show(panel, view, rate) {
  describe(view);
  fill(panel, view, rate, "This model takes no picture.");
}

function showCameras() {
  byId("panels").replaceChildren(...(cameras.length ? cameras : [newPanel("", "Drop a picture here")]));
}

// Posts a picture that the user dropped or picked, and shows its answer in place of the cameras.
async function choose(file) {
  if (!file) return;
  chosen = file;
  byId("resume").hidden = cameras.length === 0;
  try {
    const start = performance.now();
    const view = await call("view", { method: "POST", body: file });
    if (chosen !== file) return;
    const panel = newPanel(file.name, "");
    show(panel, view, `in ${Math.round(performance.now() - start)} ms`);
    byId("panels").replaceChildren(panel);
    complain();
  } catch (error) {
    if (chosen === file) complain(`${file.name}: ${error.message}`);
  }
}

// An object URL for an event's snapshot or clip. It is fetched here, since a link or an image cannot send the token.
async function fetchMedia(path) {
  const response = await fetch(`media/${path.split("/").at(-1)}`, { headers: login() });
  if (!response.ok) throw new Error((await response.json()).hint);
  return URL.createObjectURL(await response.blob());
}

// The list item for one event of the rules, with a link to its clip if it has one.
function eventEntry({ type, name, label, track, direction, time, snapshot, clip }) {
  const entry = document.createElement("li");
  const verb = type === "cross" ? `crosses ${direction}` : `${type}s`;
  // A camera's times are Unix seconds, which are above 1e9. A video file's times count from its start.
  const when = time > 1e9 ? new Date(1000 * time).toLocaleString() : `${time.toFixed(1)} s`;
  entry.append(span("what", `${name}: ${label} #${track} ${verb}`), span("help", when));
  entry.snapshot = snapshot;
  if (clip) {
    const link = Object.assign(document.createElement("a"), { href: "#", textContent: "Save the clip" });
    link.addEventListener("click", async (event) => {
      event.preventDefault();
      const href = await fetchMedia(clip).catch((error) => (link.textContent = `Not there: ${error.message}`) && null);
      if (!href) return;
      Object.assign(document.createElement("a"), { href, download: clip.split("/").at(-1) }).click();
      setTimeout(() => URL.revokeObjectURL(href), 60000);
    });
    entry.append(link);
  }
  return entry;
}

// Fetches and shows the rules' counts for each camera, and the latest events.
async function showCounts() {
  const { counts, events } = await call("counts");
  const row = ([label, count]) =>
    legendRow({ label, value: Object.entries(count).map(([key, number]) => `${number} ${key}`).join(", ") });
  cameras.forEach((panel, index) => {
    panel.querySelector(".counts").replaceChildren(...Object.entries(counts[index] ?? {}).map(row));
  });
  const latest = events.slice(0, MOST_EVENTS);
  if (latest.some(({ id }) => !entries.has(id))) {
    entries = new Map(latest.map((event) => [event.id, entries.get(event.id) ?? eventEntry(event)]));
    byId("events").replaceChildren(...entries.values());
    byId("latest").hidden = false;
  }
  // A snapshot is written a moment after its event, so one that is missing is asked for again.
  for (const entry of [...entries.values()].filter(({ snapshot }) => snapshot)) {
    const src = await fetchMedia(entry.snapshot).catch(() => null);
    if (!src) continue;
    const onload = () => URL.revokeObjectURL(src);
    entry.prepend(Object.assign(document.createElement("img"), { src, onload, alt: "The event's snapshot" }));
    entry.snapshot = null;
  }
}

// Shows the latest frame of each source that has a new one. A browser opens only six connections to a
// server, so no request may wait for a source that is slow or down.
// Returns whether cameras are being shown.
async function refresh() {
  const health = await call("health");
  describe(health);
  if (chosen) return false;
  complain(health.release_error);
  if (cameras.length !== health.sources.length || !byId("panels").children.length) {
    cameras = health.sources.map(({ source }, index) => newPanel(`${index}: ${source}`, "Waiting for a frame"));
    cameras.forEach((panel, index) => enableDrawing(panel, index, cameras.length));
    showCameras();
  }
  for (const [index, { error, frame }] of health.sources.entries()) {
    const panel = cameras[index];
    if (error) blank(panel, error);
    if (error || frame === null || frame === panel.frame) continue;
    const view = await call(`sources/${index}/view`);
    panel.frame = view.frame;
    show(panel, view, `${view.fps?.toFixed(1) ?? "…"} frames/s · ${view.dropped} dropped`);
  }
  return cameras.length > 0;
}

// Refreshes the page forever: quickly while cameras are shown, and otherwise once a second.
async function watch() {
  for (;;) {
    const isLive = !document.hidden && (await refresh().catch((error) => complain(error.message)));
    await pause(isLive ? 15 : 1000);
  }
}

// Refreshes the counts and the events twice a second.
async function watchCounts() {
  for (;;) {
    // Errors are ignored here, since `watch` already reports a server that does not answer.
    if (!document.hidden && cameras.length) await showCounts().catch(() => {});
    await pause(500);
  }
}

byId("login").addEventListener("submit", (event) => {
  event.preventDefault();
  token = byId("token").value.replace(/[^!-~]/g, "");
  sessionStorage.setItem("token", token);
});
byId("file").addEventListener("change", ({ target }) => {
  choose(target.files[0]);
  target.value = "";
});
byId("resume").addEventListener("click", () => {
  chosen = null;
  byId("resume").hidden = true;
  showCameras();
});
for (const kind of ["dragover", "dragleave", "drop"]) {
  document.addEventListener(kind, (event) => {
    event.preventDefault();
    document.body.classList.toggle("dragging", kind === "dragover");
    if (kind === "drop") choose(event.dataTransfer.files[0]);
  });
}
watch();
watchCounts();
