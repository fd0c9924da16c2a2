// Labels come from model files, so all text goes in through `textContent`.

const byId = (id) => document.getElementById(id);
const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

let token = sessionStorage.getItem("token") ?? "";
let hasCamera = false;
// The dropped picture that is shown in the camera's place.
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

function legendRow({ id, label, color, share, probability }) {
  const row = document.createElement("li");
  if (color) {
    const swatch = span("swatch", "");
    swatch.style.background = color[3] ? `rgb(${color.slice(0, 3)})` : "none";
    row.append(swatch);
  }
  const part = share ?? probability;
  row.append(span("id", id), span("label", label), span("part", part == null ? "" : `${(100 * part).toFixed(1)}%`));
  return row;
}

function describe({ model, release, backend, precision }) {
  document.title = `${model} - jrun`;
  byId("model").textContent = model;
  byId("details").textContent = [release && `release ${release}`, backend, precision].filter(Boolean).join(" · ");
}

function show(view, rate) {
  describe(view);
  complain(view.warning);
  Object.assign(byId("image"), { src: view.image, hidden: false });
  byId("empty").hidden = true;
  byId("rate").textContent = rate;
  byId("legend").replaceChildren(...(view.classes ?? view.top).map(legendRow));
}

async function choose(file) {
  if (!file) return;
  chosen = file;
  byId("resume").hidden = !hasCamera;
  try {
    const start = performance.now();
    const view = await call("view", { method: "POST", body: file });
    if (chosen === file) show(view, `${file.name} in ${Math.round(performance.now() - start)} ms`);
  } catch (error) {
    if (chosen === file) complain(`${file.name}: ${error.message}`);
  }
}

async function watch() {
  for (let frame = null; ; ) {
    try {
      if (frame === null) {
        const health = await call("health");
        describe(health);
        hasCamera = health.live !== null;
        if (!chosen) complain(health.live?.error ?? health.release_error);
      }
      if (!hasCamera || chosen || document.hidden) {
        frame = null;
        await pause(1000);
        continue;
      }
      const view = await call(frame === null ? "live/view" : `live/view?after=${frame}`);
      frame = view.frame;
      if (!chosen) show(view, `${view.fps?.toFixed(1) ?? "…"} frames/s · ${view.dropped} dropped`);
    } catch (error) {
      frame = null;
      complain(error.message);
      await pause(1000);
    }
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
});
for (const kind of ["dragover", "dragleave", "drop"]) {
  document.addEventListener(kind, (event) => {
    event.preventDefault();
    document.body.classList.toggle("dragging", kind === "dragover");
    if (kind === "drop") choose(event.dataTransfer.files[0]);
  });
}
watch();
