// Labels come from model files, so all text goes in through `textContent`.

const byId = (id) => document.getElementById(id);
const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

let token = sessionStorage.getItem("token") ?? "";
// A panel for each live source.
let cameras = [];
// The dropped picture that is shown in the cameras' place.
let chosen = null;

async function call(path, options = {}) {
  const headers = token ? { Authorization: `Bearer ${token}` } : {};
  const response = await fetch(path, { ...options, headers }).catch(() => {
    throw new Error("The server does not answer.");
  });
  byId("login").hidden = response.status !== 401;
  if (response.status === 401) throw new Error(token ? "That token is wrong." : "This server needs its token.");
  const body = await response.json();
  if (!response.ok) throw new Error([body.error, body.hint].filter(Boolean).join("\n"));
  return body;
}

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

function fill(panel, { image, legend }, rate, message) {
  Object.assign(panel.querySelector(".image"), { src: image ?? "", hidden: !image });
  Object.assign(panel.querySelector(".empty"), { textContent: message, hidden: Boolean(image) });
  panel.querySelector(".rate").textContent = rate;
  panel.querySelector(".legend").replaceChildren(...legend.map(legendRow));
}

function blank(panel, message) {
  fill(panel, { legend: [] }, "", message);
}

function show(panel, view, rate) {
  describe(view);
  fill(panel, view, rate, "This model takes no picture.");
}

function showCameras() {
  byId("panels").replaceChildren(...(cameras.length ? cameras : [newPanel("", "Drop a picture here")]));
}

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

// Shows the latest frame of each source that has a new one. A browser opens only six connections to a
// server, so no request may wait for a source that is slow or down.
async function refresh() {
  const health = await call("health");
  describe(health);
  if (chosen) return false;
  complain(health.release_error);
  if (cameras.length !== health.sources.length || !byId("panels").children.length) {
    cameras = health.sources.map(({ source }, index) => newPanel(`${index}: ${source}`, "Waiting for a frame"));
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

async function watch() {
  for (;;) {
    const isLive = !document.hidden && (await refresh().catch((error) => complain(error.message)));
    await pause(isLive ? 15 : 1000);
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
