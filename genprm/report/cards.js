// A critique's card, in the report and on the served page. Every text goes in as a text node, never as markup.
"use strict";
const byId = (id) => document.getElementById(id);
const MISSES = { false_pass: "false pass", false_alarm: "false alarm", wrong_step: "wrong step" };
const formulas = {};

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
  const mark = element("div", "mark", `${sign} ${index + 1} `, element("small", "", step.score));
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

function cardView(card, contexts) {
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
  return view;
}
