// The critique browser. Every text goes into the page as a text node, never as markup.
const byId = (id) => document.getElementById(id);
const { groups, formulas, contexts } = JSON.parse(byId("data").textContent);
const PAGE = 25;
const KINDS = {
  all: "All", flagged: "Flagged", passed: "Passed", false_pass: "False passes", false_alarm: "False alarms",
  wrong_step: "Wrong step", failed: "Not judged", rejected: "Rejects",
};
const MISSES = { false_pass: "false pass", false_alarm: "false alarm", wrong_step: "wrong step" };
let kind = "all";
let matches = [];

function element(tag, className, ...children) {
  const node = document.createElement(tag);
  node.className = className;
  node.append(...children);
  return node;
}

function mathml([tag, children, attributes = {}]) {
  const node = document.createElementNS("http://www.w3.org/1998/Math/MathML", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...(typeof children === "string" ? [children] : children.map(mathml)));
  return node;
}

function text(pieces, className = "") {
  const formula = (source) =>
    mathml(["math", [formulas[source]], { display: /^(\$\$|\\\[|\\begin)/.test(source) ? "block" : "inline" }]);
  return element("div", `text ${className}`, ...[pieces].flat().map((piece, i) => (i % 2 ? formula(piece) : piece)));
}

function stepRow(step, index) {
  const [look, sign] = step.verdict === null ? ["unjudged", "·"] : step.verdict ? ["good", "✓"] : ["bad", "✗"];
  const mark = element("div", "mark", `${sign} ${index + 1} `, element("small", "", step.score?.toFixed(2) ?? ""));
  if (step.label === false || (step.label && step.verdict === false)) {
    mark.append(element("small", "label", step.label ? "labelled right" : "labelled wrong"));
  }
  const why = text(step.why, "why");
  for (const [source, output] of step.code) why.append(element("pre", "", `${source}\n\n→ ${output}`));
  return element("div", `step ${look}`, mark, text(step.text), why);
}

function callsView(calls) {
  const parts = calls.flatMap(([heading, said]) => [element("small", "", heading), element("pre", "", said)]);
  return element("details", "calls", element("summary", "", "Prompts and raw replies"), ...parts);
}

function cardView(card) {
  const head = element("div", "head", element("b", "", card.conclusion));
  for (const miss of card.kinds) if (MISSES[miss]) head.append(element("span", "miss", MISSES[miss]));
  head.append(element("small", "", [card.id, ...card.facts].join(" · ")));
  const view = element("article", card.kinds.join(" "), head, text(card.problem, "problem"));
  for (const [name, index] of card.context) {
    view.append(element("details", "", element("summary", "", `Context: ${name}`), text(contexts[index])));
  }
  if (card.reasoning) view.append(element("details", "", element("summary", "", "Reasoning"), text(card.reasoning)));
  view.append(...card.steps.map(stepRow));
  if (card.calls.length) view.append(callsView(card.calls));
  if (groups[byId("group").selectedIndex].correctable) view.append(correctionView(card));
  return view;
}

function searchable(card) {
  const parts = [card.id, card.conclusion, card.facts, card.problem, card.reasoning];
  for (const step of card.steps) parts.push(step.text, step.why);
  return parts.map((part) => [part].flat().join("")).join("\n").toLowerCase();
}

function showMore() {
  const shown = byId("cards").childElementCount;
  byId("cards").append(...matches.slice(shown, shown + PAGE).map(cardView));
  byId("more").hidden = shown + PAGE >= matches.length;
}

function refresh() {
  const group = groups[byId("group").selectedIndex];
  const query = byId("search").value.trim().toLowerCase();
  const found = query ? group.cards.filter((card) => (card.words ??= searchable(card)).includes(query)) : group.cards;
  const ofKind = (name) => found.filter((card) => name === "all" || card.kinds.includes(name));
  for (const button of byId("kinds").children) {
    const count = ofKind(button.value).length;
    button.textContent = `${KINDS[button.value]} ${count}`;
    button.hidden = !count && ![kind, "all"].includes(button.value);
    button.setAttribute("aria-pressed", button.value === kind);
  }
  matches = ofKind(kind);
  const limit = group.cut ? " The run's files hold more than this page does." : "";
  byId("count").textContent = `${matches.length} of ${group.cards.length} critiques.${limit}`;
  byId("cards").replaceChildren();
  showMore();
}

for (const group of groups) byId("group").append(new Option(group.name));
for (const name of Object.keys(KINDS)) {
  const button = element("button", "");
  button.value = name;
  button.onclick = () => { kind = name; refresh(); };
  byId("kinds").append(button);
}
byId("group").onchange = () => { kind = "all"; refresh(); };
byId("search").oninput = refresh;
byId("more").onclick = showMore;
byId("save").onclick = saveCorrections;
for (const button of document.querySelectorAll("figure button")) button.onclick = () => saveChart(button.parentNode);
refresh();
