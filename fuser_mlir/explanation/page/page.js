// The page is whole without this script, which adds colours, differences and navigation.
// It sets only textContent, so no text can become markup.
"use strict";
const all = (selector, root = document) => [...root.querySelectorAll(selector)];
const TOKEN = new RegExp([
  /(?<comment>\/\/.*)/,
  /(?<value>[%@][\w$.-]+|\b(?:threadIdx|blockIdx|blockDim|gridDim)\.\w)/,
  /(?<type>[!#][\w.]+|\b(?:b?f\d+|i(?:1|8|16|32|64)(?=[>,)]|$)|index|memref(?=<)|vector(?=<)|float|double|int|long|unsigned|short|char|bool|void|const)\b)/,
  /(?<op>\b(?:fuser|sched|host|loop|nv|func|gpu|scf|arith|math|memref|vector|complex|builtin)\.[\w.]+|\b(?:for|if|else|return|extern|template|struct|asm)\b|\b__\w+)/,
  /(?<literal>"(?:\\.|[^"\\])*"|(?<![\w.])\d[\w.]*)/,
].map(pattern => pattern.source).join("|"), "g");
const CONTEXT = 2;

function element(name, className, text) {
  return Object.assign(document.createElement(name), {className, textContent: text});
}

function row(text, className = "") {
  const line = element("div", className, "");
  line.style.setProperty("--hang", `${text.search(/\S|$/) + 4}ch`);
  let end = 0;
  for (const found of text.matchAll(TOKEN)) {
    const kind = Object.keys(found.groups).find(name => found.groups[name]);
    line.append(text.slice(end, found.index), element("span", kind, found[0]));
    end = found.index + found[0].length;
  }
  line.append(text.slice(end) + "\n");
  return line;
}

const originals = new Map();
function linesOf(listing) {
  if (!originals.has(listing)) originals.set(listing, listing.textContent.trimEnd().split("\n"));
  return originals.get(listing);
}

// The module's line holds all the guards, of which a pass adds a few at the end.
function withoutLongStart(first, second) {
  let same = 0;
  while (same < first.length && first[same] === second[same]) same++;
  return [first, second].map(text => same < 200 ? text : `${text.slice(0, 60)} \u22ef ${text.slice(same - 40)}`);
}

// With the listing `before` it, shows only what changed since.
function draw(listing, before) {
  const lines = linesOf(listing), rows = document.createDocumentFragment();
  const add = (source, from, to, className) =>
    source.slice(from, to).forEach(text => rows.append(row(text, className)));
  function addUnchanged(from, to) {
    const head = from ? from + CONTEXT : from, tail = to < lines.length ? to - CONTEXT : to;
    if (!before || tail - head < 2) return add(lines, from, to);
    add(lines, from, head);
    rows.append(element("div", "skip", `\u22ef ${tail - head} lines\n`));
    add(lines, tail, to);
  }
  let done = 0;
  for (const change of (listing.dataset.changes || "").split(" ").filter(Boolean)) {
    const [oldFrom, oldTo, from, to] = change.split(",").map(Number);
    addUnchanged(done, from);
    const gone = before ? linesOf(before).slice(oldFrom, oldTo) : [], came = lines.slice(from, to);
    if (gone.length && came.length) [gone[0], came[0]] = withoutLongStart(gone[0], came[0]);
    add(gone, 0, gone.length, "gone");
    add(came, 0, came.length, "came");
    done = to;
  }
  addUnchanged(done, lines.length);
  listing.replaceChildren(rows);
}

let onlyChanges = false;
function showStage(stage) {
  for (const each of all(".stage")) each.hidden = each !== stage;
  for (const link of all(".passes nav a")) link.classList.toggle("current", link.hash === "#" + stage.id);
  const box = stage.querySelector("input");
  if (box) box.checked = onlyChanges;
  const before = box?.checked && stage.previousElementSibling.querySelector("pre");
  draw(stage.querySelector("pre"), before);
}

for (const link of all(".passes nav a")) {
  link.onclick = event => {
    event.preventDefault();
    showStage(document.querySelector(link.hash));
  };
  link.onkeydown = event => {
    const links = all(".passes nav a"), step = {ArrowUp: -1, ArrowDown: 1}[event.key];
    const next = links[links.indexOf(link) + step];
    if (!next) return;
    event.preventDefault();
    next.focus();
    next.click();
  };
}
for (const box of all(".stage input")) {
  box.onchange = () => {
    onlyChanges = box.checked;
    showStage(box.closest(".stage"));
  };
}
for (const card of all("#cuda details")) {
  card.ontoggle = () => card.open && draw(card.querySelector("pre"));
  card.ontoggle();
}

// Pointing at a segment lights up its edges and its neighbours.
for (const node of all(".node")) {
  node.onmouseenter = () => {
    for (const edge of all(".edge")) {
      const ends = edge.dataset.ends.split("-");
      if (!ends.includes(node.dataset.segment)) continue;
      for (const each of [edge, ...ends.map(end => all(".node")[end])]) each.classList.add("lit");
    }
  };
  node.onmouseleave = () => all(".lit").forEach(each => each.classList.remove("lit"));
}

function reveal() {
  const target = document.getElementById(location.hash.slice(1));
  if (target?.matches("details")) target.open = true;
  if (target?.matches(".stage")) showStage(target);
  target?.scrollIntoView();
}
showStage(document.querySelector(".stage"));
addEventListener("hashchange", reveal);
reveal();
