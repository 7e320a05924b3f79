// Lists the models, and sends pictures to them. Whatever comes from the server is set as text.

import { showClasses, showMask, showObjects, showPicture } from "./results.js";

const REFRESH_MILLISECONDS = 2000;

const byId = (id) => document.getElementById(id);
// Each model's list item, which is kept so that a refresh never takes the focus away.
const items = new Map();
// It is never stored.
let token = "";
let choosingFor = null;
let running = null;

async function call(path, options = {}) {
  const headers = token ? { Authorization: `Bearer ${token}` } : {};
  const reply = await fetch(path, { ...options, headers });
  if (reply.ok) return reply;
  if (reply.status === 401) byId("sign-in").hidden = false;
  const body = await reply.json().catch(() => ({}));
  throw new Error(body.error ?? `The server answered ${reply.status}.`);
}

const ask = async (path, options) => (await call(path, options)).json();

function duration(milliseconds) {
  if (milliseconds >= 1000) return `${(milliseconds / 1000).toFixed(1)} s`;
  return `${milliseconds.toFixed(milliseconds < 10 ? 1 : 0)} ms`;
}

// A live region is read aloud again whenever it is set.
function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

function say(text, hasFailed = false) {
  byId("outcome").textContent = text;
  byId("outcome").classList.toggle("failed", hasFailed);
}

function curlFor(file, path, savedAs) {
  const quoted = (word) => (/^[\w./:-]+$/.test(word) ? word : `'${word.replaceAll("'", `'\\''`)}'`);
  const words = ["curl"];
  if (token) words.push('-H "Authorization: Bearer $TOKEN"');
  // curl would take brackets in a name for a pattern, and a lone dash for its input.
  if (/[[\]{}]/.test(file.name)) words.push("-g");
  words.push("-T", quoted(file.name.startsWith("-") ? `./${file.name}` : file.name));
  words.push(quoted(new URL(path, document.baseURI).href));
  if (savedAs) words.push("-o", savedAs);
  return words.join(" ");
}

async function partsFor(file, reply, body, labels, savedAs) {
  if (!savedAs) {
    const found = JSON.parse(await body.text());
    return found.objects ? showObjects(file, found.objects) : showClasses(file, found.classes);
  }
  const mapping = reply.headers.get("Convserve-Mask")?.split(",").map(Number);
  return mapping ? showMask(file, body, savedAs, mapping, labels) : showPicture(body, savedAs);
}

async function predict(model, file) {
  running?.abort();
  const { signal } = (running = new AbortController());
  for (const item of items.values()) item.removeAttribute("aria-current");
  items.get(model.key)?.setAttribute("aria-current", "true");
  byId("result").replaceChildren();
  byId("command").hidden = true;
  say(`Running ${model.name} on ${file.name}…`);
  byId("result-title").parentElement.scrollIntoView({ block: "nearest" });
  try {
    const path = `predictions/${encodeURIComponent(model.name)}/${model.version}`;
    const { labels } = await ask(path, { signal });
    const began = performance.now();
    const reply = await call(path, { method: "PUT", body: file, signal });
    const body = await reply.blob();
    const time = duration(performance.now() - began);
    const savedAs = { "image/png": "result.png", "image/tiff": "result.tif" }[body.type];
    const parts = await partsFor(file, reply, body, labels, savedAs);
    signal.throwIfAborted();
    byId("result").replaceChildren(...parts);
    byId("curl").textContent = curlFor(file, path, savedAs);
    byId("command").hidden = false;
    say(`${model.name} answered ${file.name} in ${time}, upload included.`);
  } catch (error) {
    if (!signal.aborted) say(error.message, true);
  }
}

function makeItem(model) {
  const item = byId("model").content.firstElementChild.cloneNode(true);
  const button = item.querySelector("button");
  const title = model.version ? `${model.name} · v${model.version}` : model.name;
  item.querySelector(".name").textContent = title;
  button.setAttribute("aria-label", `Choose a picture for ${title}`);
  button.addEventListener("click", () => {
    choosingFor = model;
    byId("file").click();
  });
  item.addEventListener("dragover", () => item.classList.toggle("target", !button.disabled));
  item.addEventListener("dragleave", () => item.classList.remove("target"));
  item.addEventListener("drop", ({ dataTransfer: { files } }) => {
    item.classList.remove("target");
    if (files.length > 0 && !button.disabled) predict(model, files[0]);
  });
  return item;
}

function latencyOf(statistics) {
  if (!statistics) return "";
  const { success, fail } = statistics.inference_stats;
  const failures = fail.count > 0 ? `, ${fail.count.toLocaleString()} failed` : "";
  if (success.count === 0) return `No answers yet${failures}`;
  const mean = duration(success.ns / success.count / 1e6);
  return `${mean} on average, ${success.count.toLocaleString()} answered${failures}`;
}

function listModels(index, statistics) {
  const keyOf = ({ name, version }) => `${name}/${version}`;
  const statisticsOf = new Map(statistics.map((each) => [keyOf(each), each]));
  const listed = new Set(index.map(keyOf));
  for (const [key, item] of items) {
    if (!listed.has(key) && items.delete(key)) item.remove();
  }
  index.forEach(({ name, version, state, reason }, place) => {
    const key = keyOf({ name, version });
    if (!items.has(key)) {
      items.set(key, makeItem({ key, name, version }));
      byId("models").insertBefore(items.get(key), byId("models").children[place] ?? null);
    }
    const part = (selector) => items.get(key).querySelector(selector);
    setText(part(".state"), state.toLowerCase());
    part(".state").className = `state ${state.toLowerCase()}`;
    setText(part(".latency"), latencyOf(statisticsOf.get(key)));
    setText(part(".reason"), reason);
    part("button").disabled = state !== "READY";
  });
  byId("no-models").hidden = index.length > 0;
}

async function refresh() {
  try {
    const [server, index, statistics] = await Promise.all([
      ask("v2"),
      ask("v2/repository/index", { method: "POST" }),
      ask("v2/models/stats"),
    ]);
    listModels(index, statistics.model_stats);
    byId("sign-in").hidden = true;
    const ready = index.filter(({ state }) => state === "READY").length;
    setText(byId("server"), `Version ${server.version}, with ${ready} of ${index.length} models ready`);
  } catch (error) {
    setText(byId("server"), error instanceof TypeError ? "The server does not answer." : error.message);
  }
}

byId("sign-in").addEventListener("submit", async (event) => {
  event.preventDefault();
  token = byId("token").value.trim();
  byId("token").value = "";
  await refresh();
  byId("models").querySelector("button:enabled")?.focus();
});
byId("file").addEventListener("change", ({ target }) => {
  if (target.files.length > 0) predict(choosingFor, target.files[0]);
  target.value = "";
});
// Otherwise the browser would leave the page to show a picture that missed its model.
for (const type of ["dragover", "drop"]) addEventListener(type, (event) => event.preventDefault());

for (;;) {
  await refresh();
  await new Promise((resolve) => setTimeout(resolve, REFRESH_MILLISECONDS));
}
