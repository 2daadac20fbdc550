// Paints the rows of a flame graph that are in view on a canvas.

export const ROW_HEIGHT = 20;
const PADDING = 5;
const COLOURS = ["application", "library", "neutral", "more", "less", "match", "text", "on-match"];
// Opacities that distinguish adjacent boxes of one colour.
const SHADES = [1, 0.91, 0.82];
const FADED = 0.35;

/**
 * A canvas can't read CSS variables, so each is resolved through the canvas's own `color`.
 * @param {HTMLCanvasElement} canvas
 */
function readPalette(canvas) {
  const style = getComputedStyle(canvas);
  /** @type {Strings} */
  const palette = { font: `12px ${style.fontFamily}` };
  for (const name of COLOURS) {
    canvas.style.color = `var(--fp-${name})`;
    palette[name] = style.color;
  }
  return palette;
}

/** @param {HTMLCanvasElement} canvas @param {Scene} scene */
export function paint(canvas, scene) {
  const { rows, top, width, height } = scene;
  const palette = readPalette(canvas);
  canvas.width = Math.round(width * devicePixelRatio);
  canvas.height = Math.round(height * devicePixelRatio);
  canvas.style.height = `${height}px`;
  const context = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
  context.scale(devicePixelRatio, devicePixelRatio);
  context.font = palette.font;
  context.textBaseline = "middle";
  context.lineWidth = 1.5;

  const end = Math.min(rows.length, Math.ceil((top + height) / ROW_HEIGHT));
  for (let depth = Math.max(0, Math.floor(top / ROW_HEIGHT)); depth < end; depth++) {
    const y = Math.round(depth * ROW_HEIGHT - top);
    for (const box of rows[depth]) {
      if (box.strip) paintStrip(context, palette, box, y);
      else paintBox(context, palette, scene, box, y);
    }
  }
}

/** @param {CanvasRenderingContext2D} context @param {Strings} palette @param {Box} box @param {number} y */
function paintStrip(context, palette, box, y) {
  context.globalAlpha = 1;
  context.fillStyle = palette.neutral;
  context.fillRect(box.x, y, box.width > 3 ? box.width - 1 : box.width, ROW_HEIGHT / 2);
}

/**
 * @param {CanvasRenderingContext2D} context
 * @param {Strings} palette
 * @param {Scene} scene
 * @param {Box} box
 * @param {number} y
 */
function paintBox(context, palette, scene, { node, x, width }, y) {
  const { functions, zoom, matches, colourOf, outlined } = scene;
  const fn = functions[node.fn];
  // If colours have their own meaning, as in a diff, a search only fades the boxes that don't match.
  const matched = !colourOf && matches?.[node.fn];
  const faded = matches ? !matches[node.fn] : node.depth < zoom.node.depth;
  const drawnWidth = width > 3 ? width - 1 : width;
  const origin = !fn || fn.synthetic ? "neutral" : fn.application ? "application" : "library";
  const [colour, shade] = colourOf?.(node) ?? [origin, fn ? SHADES[node.fn % SHADES.length] : 1];
  context.fillStyle = palette[matched ? "match" : colour];
  context.globalAlpha = matched ? 1 : faded ? FADED * shade : shade;
  context.fillRect(x, y, drawnWidth, ROW_HEIGHT - 1);

  if (outlined.includes(node)) {
    context.globalAlpha = 1;
    context.strokeStyle = palette.text;
    context.strokeRect(x + 0.75, y + 0.75, Math.max(drawnWidth - 1.5, 0), ROW_HEIGHT - 2.5);
  }
  if (width < 6 * PADDING) return;

  const room = width - 2 * PADDING;
  const name = fn ? fn.name : "all";
  const middle = y + ROW_HEIGHT / 2;
  context.fillStyle = palette[matched ? "on-match" : "text"];
  context.globalAlpha = faded ? 0.7 : 1;
  context.fillText(fit(context, name, room, scene.isCensus), x + PADDING, middle);
  if (!fn?.short_file) return;
  const offset = context.measureText(name).width + 2 * PADDING;
  if (offset + context.measureText(fn.short_file).width > room) return;
  context.globalAlpha *= 0.7;
  context.fillText(fn.short_file, x + PADDING + offset, middle);
}

/**
 * Shortens text to fit. A heap path keeps its end, because neighbouring paths have the same start.
 * @param {CanvasRenderingContext2D} context
 * @param {string} text
 * @param {number} room
 * @param {boolean} keepsEnd
 */
function fit(context, text, room, keepsEnd) {
  const width = context.measureText(text).width;
  if (width <= room) return text;
  const characters = [...text];
  for (let count = Math.floor((characters.length * room) / width); count > 1; count--) {
    const kept = keepsEnd ? ["…", ...characters.slice(-count)] : [...characters.slice(0, count), "…"];
    const shortened = kept.join("");
    if (context.measureText(shortened).width <= room) return shortened;
  }
  return "";
}
