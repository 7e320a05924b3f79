// Turns an answer into the elements that show it.

const LONGEST_SIDE = 1600;
const MOST_ROWS = 100;
// The first is for the background, which is left clear.
const COLOURS = [
  [150, 150, 150], [255, 82, 82], [0, 200, 120], [66, 165, 255], [255, 193, 7], [206, 118, 255],
  [0, 210, 220], [255, 138, 40], [255, 112, 190], [170, 220, 50], [150, 150, 255], [215, 175, 130],
];

const maskColour = (index) => COLOURS[index === 0 ? 0 : 1 + ((index - 1) % (COLOURS.length - 1))];
const objectColour = (index) => maskColour(index + 1);
const css = (colour) => `rgb(${colour.join(" ")})`;
const nameOf = ({ index, label }) => label ?? `class ${index}`;
const scoreOf = ({ score }) => score?.toFixed(3) ?? "NaN";

function element(tag, ...children) {
  const made = document.createElement(tag);
  made.append(...children);
  return made;
}

function swatched(colour, text) {
  const swatch = Object.assign(element("span"), { className: "swatch" });
  swatch.style.background = css(colour);
  return element("span", swatch, text);
}

function table(headings, rows) {
  const row = (tag, cells) => element("tr", ...cells.map((cell) => element(tag, cell)));
  const body = rows.slice(0, MOST_ROWS).map((cells) => row("td", cells));
  if (rows.length > MOST_ROWS) body.push(row("td", [`and ${rows.length - MOST_ROWS} more`]));
  return element("table", element("thead", row("th", headings)), element("tbody", ...body));
}

// Null if the browser cannot read it. The context draws in the upright picture's own pixels.
async function draw(file, description) {
  const picture = await createImageBitmap(file).catch(() => null);
  if (!picture) return null;
  const scale = Math.min(LONGEST_SIDE / Math.max(picture.width, picture.height), 1);
  const canvas = element("canvas");
  canvas.width = Math.ceil(picture.width * scale);
  canvas.height = Math.ceil(picture.height * scale);
  canvas.setAttribute("role", "img");
  canvas.setAttribute("aria-label", description);
  const context = canvas.getContext("2d");
  context.scale(scale, scale);
  context.drawImage(picture, 0, 0);
  return { canvas, context, width: picture.width, height: picture.height };
}

const shown = (drawing) => drawing?.canvas ?? element("p", "The browser cannot show this picture.");

let savedUrl = "";
function saveLink(file, name) {
  URL.revokeObjectURL(savedUrl);
  savedUrl = URL.createObjectURL(file);
  return Object.assign(element("a", `Save ${name}`), { href: savedUrl, download: name });
}

export async function showClasses(file, classes) {
  const rows = classes.map((each) => [nameOf(each), scoreOf(each)]);
  return [table(["Class", "Score"], rows), shown(await draw(file, "The picture that was sent"))];
}

function drawObject({ context, width, height }, object) {
  const [left, top, right, bottom] = object.box;
  const size = Math.max(Math.max(width, height) / 45, 11);
  const text = `${nameOf(object)} ${object.score.toFixed(2)}`;
  context.font = `${size}px system-ui, sans-serif`;
  context.lineWidth = size / 6;
  context.strokeStyle = context.fillStyle = css(objectColour(object.index));
  context.strokeRect(left, top, right - left, bottom - top);
  const textWidth = context.measureText(text).width + size / 2;
  const x = Math.max(Math.min(left, width - textWidth), 0);
  const y = Math.max(top - size * 1.3, 0);
  context.fillRect(x, y, textWidth, size * 1.3);
  context.fillStyle = "black";
  context.fillText(text, x + size / 4, y + size);
}

export async function showObjects(file, objects) {
  const drawing = await draw(file, `The picture, with boxes round ${objects.length} objects`);
  if (drawing) for (const object of objects.toReversed()) drawObject(drawing, object);
  const rows = objects.map((each) => [
    swatched(objectColour(each.index), nameOf(each)),
    scoreOf(each),
    each.box.map(Math.round).join(", "),
  ]);
  const list = rows.length > 0 ? table(["Object", "Score", "Box"], rows) : element("p", "Nothing was found.");
  return [shown(drawing), list];
}

export async function showPicture(result, name) {
  return [shown(await draw(result, "The model's result")), saveLink(result, name)];
}

// Null unless it is a PNG of 8 bits, since a canvas keeps no more than that of a class's number.
async function classesOf(mask) {
  const BIT_DEPTH_AT = 24;
  const [bits] = new Uint8Array(await mask.slice(BIT_DEPTH_AT, BIT_DEPTH_AT + 1).arrayBuffer());
  if (mask.type !== "image/png" || bits !== 8) return null;
  const picture = await createImageBitmap(mask, { colorSpaceConversion: "none" }).catch(() => null);
  if (!picture) return null;
  const scale = Math.min(LONGEST_SIDE / Math.max(picture.width, picture.height), 1);
  const [width, height] = [picture.width, picture.height].map((side) => Math.ceil(side * scale));
  const context = new OffscreenCanvas(width, height).getContext("2d");
  context.imageSmoothingEnabled = false;
  context.drawImage(picture, 0, 0, width, height);
  return { picture, context, pixels: context.getImageData(0, 0, width, height) };
}

export async function showMask(file, mask, name, [scaleX, scaleY, offsetX, offsetY], labels) {
  const [drawing, classes] = await Promise.all([draw(file, "The picture, under its mask"), classesOf(mask)]);
  if (!drawing || !classes) {
    return [element("p", "The browser cannot draw this mask over its picture."), saveLink(mask, name)];
  }
  const { picture, context, pixels } = classes;
  const counts = new Map();
  for (let at = 0; at < pixels.data.length; at += 4) {
    if (pixels.data[at + 3] === 0) continue;
    const index = pixels.data[at];
    counts.set(index, (counts.get(index) ?? 0) + 1);
    pixels.data.set(maskColour(index), at);
    pixels.data[at + 3] = index === 0 ? 0 : 140;
  }
  context.putImageData(pixels, 0, 0);
  drawing.context.imageSmoothingEnabled = false;
  drawing.context.drawImage(context.canvas, offsetX, offsetY, picture.width * scaleX, picture.height * scaleY);
  const rows = [...counts]
    .sort(([, one], [, other]) => other - one)
    .map(([index, count]) => [
      swatched(maskColour(index), nameOf({ index, label: labels.length > 1 ? labels[index] : null })),
      `${((100 * count) / (pixels.width * pixels.height)).toFixed(1)}%`,
    ]);
  return [drawing.canvas, table(["Class", "Share of pixels"], rows), saveLink(mask, name)];
}
