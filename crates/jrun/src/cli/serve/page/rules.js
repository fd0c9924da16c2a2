// Lines and zones, drawn with the mouse over a camera's picture, and the rules file that they make.

const SVG = "http://www.w3.org/2000/svg";
// A click within so many of the screen's pixels of a zone's first or last corner ends the zone.
const NEAR = 10;
const HELP = {
  line: "Click both ends. The arrow shows which way is in.",
  zone: "Click each corner, then the first one again.",
};

// The finished shapes. Each has its `kind`, the number of its `source`, and its `points` as fractions of the frame.
const shapes = [];

// The TOML of a rules file for all shapes. `sources` is the number of the server's sources.
function rulesFile(sources) {
  const table = ({ kind, source, points }, index) => [
    `[[${kind}]]`,
    `name = "${kind} ${index + 1}"`,
    `points = [${points.map((point) => `[${point.map((share) => share.toFixed(3)).join(", ")}]`).join(", ")}]`,
    ...(sources > 1 ? [`source = ${source}`] : []),
  ].join("\n");
  return `${shapes.map(table).join("\n\n")}\n`;
}

// Shows the rules file on the page, and updates the link that saves it.
function showFile(sources) {
  const text = rulesFile(sources);
  document.getElementById("drawn").hidden = shapes.length === 0;
  document.getElementById("rules").textContent = text;
  document.getElementById("save").href = `data:application/toml,${encodeURIComponent(text)}`;
}

// An SVG element such as "polygon" or "polyline" through `points`.
function figure(name, points) {
  const element = document.createElementNS(SVG, name);
  element.setAttribute("points", points.join(" "));
  return element;
}

// The arrow from the middle of a line toward its "in" side.
function arrow([[x1, y1], [x2, y2]], size) {
  const scale = size / (Math.hypot(x2 - x1, y2 - y1) || 1);
  const [x, y] = [(x2 - x1) * scale, (y2 - y1) * scale];
  const at = (along, across) => [(x1 + x2) / 2 + along * x - across * y, (y1 + y2) / 2 + along * y + across * x];
  return figure("polyline", [at(0, 0), at(0, 1), at(-0.3, 0.6), at(0, 1), at(0.3, 0.6)]);
}

// Lets the user draw over `panel`, which shows source number `source`. `sources` is the number of sources.
export function enableDrawing(panel, source, sources) {
  const part = (name) => panel.querySelector(`.${name}`);
  const image = part("image");
  const sketch = part("sketch");
  let size = [1, 1];
  // The shape that is being drawn.
  let open = null;

  const inPixels = (point) => point.map((share, axis) => share * size[axis]);
  const own = () => shapes.filter((shape) => shape.source === source);

  // Redraws this source's shapes. A shape that is being drawn extends to `pointer`, if that is given.
  function paint(pointer) {
    const figures = ({ kind, points }) => {
      const pixels = points.map(inPixels);
      if (kind === "zone") return [figure("polygon", pixels)];
      return [figure("polyline", pixels), ...(pixels.length === 2 ? [arrow(pixels, size[1] / 12)] : [])];
    };
    const draft = open ? [{ ...open, points: [...open.points, ...(pointer ? [pointer] : [])] }] : [];
    sketch.replaceChildren(...[...own(), ...draft].flatMap(figures));
    sketch.classList.toggle("drawing", Boolean(open));
    part("help").textContent = HELP[open?.kind] ?? "";
    part("undo").disabled = !open && own().length === 0;
  }

  // The position of a mouse event, as fractions of the frame's width and height.
  function shareAt({ clientX, clientY }) {
    const { x, y } = new DOMPoint(clientX, clientY).matrixTransform(sketch.getScreenCTM().inverse());
    return [x, y].map((pixel, axis) => Math.min(1, Math.max(0, pixel / size[axis])));
  }

  // Whether two points are within `NEAR` pixels of each other on the screen.
  function isNear(a, b) {
    const [[x1, y1], [x2, y2]] = [inPixels(a), inPixels(b)];
    return Math.hypot(x2 - x1, y2 - y1) * sketch.getScreenCTM().a <= NEAR;
  }

  sketch.addEventListener("click", (event) => {
    const { kind, points } = open;
    const point = shareAt(event);
    const isRepeated = points.length > 0 && (isNear(point, points[0]) || isNear(point, points.at(-1)));
    if (!isRepeated) points.push(point);
    if (kind === "line" ? points.length === 2 : isRepeated && points.length > 2) {
      shapes.push(open);
      open = null;
      showFile(sources);
    }
    paint();
  });
  sketch.addEventListener("pointermove", (event) => paint(shareAt(event)));
  for (const kind of ["line", "zone"]) {
    part(kind).addEventListener("click", () => {
      open = { kind, source, points: [] };
      paint();
    });
  }
  part("undo").addEventListener("click", () => {
    if (!open) shapes.splice(shapes.lastIndexOf(own().at(-1)), 1);
    open = null;
    showFile(sources);
    paint();
  });
  image.addEventListener("load", () => {
    if (size[0] === image.naturalWidth && size[1] === image.naturalHeight) return;
    size = [image.naturalWidth, image.naturalHeight];
    sketch.setAttribute("viewBox", `0 0 ${size.join(" ")}`);
    sketch.removeAttribute("hidden");
    part("tools").hidden = false;
    paint();
  });
}
