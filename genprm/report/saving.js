// What a reader takes away from the report: corrections, and plots.
"use strict";
const corrections = new Map();

function download(name, type, content) {
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([content], { type }));
  link.download = name;
  link.click();
}

function correctionView(card) {
  const choice = document.createElement("select");
  choice.setAttribute("aria-label", "Your verdict");
  choice.append(new Option("Correct this verdict…", ""), new Option("No step is wrong", -1));
  card.steps.forEach((_, index) => choice.append(new Option(`Step ${index + 1} is the first wrong one`, index)));
  const reason = document.createElement("input");
  reason.placeholder = "What is wrong with it? The judge learns this reason.";
  const earlier = corrections.get(card.id);
  if (earlier) [choice.value, reason.value] = [earlier.first_error, earlier.reason];
  const showReason = () => { reason.hidden = ["", "-1"].includes(choice.value); };
  choice.onchange = reason.oninput = () => {
    showReason();
    if (choice.value === "") corrections.delete(card.id);
    else corrections.set(card.id, { id: card.id, key: card.key, first_error: Number(choice.value), reason: reason.value });
    byId("saving").hidden = !corrections.size;
    byId("save").textContent = `Save ${corrections.size} correction${corrections.size === 1 ? "" : "s"}`;
  };
  showReason();
  return element("div", "correction", choice, reason);
}

function saveCorrections() {
  const lines = [...corrections.values()].map((row) => `${JSON.stringify(row)}\n`);
  download("corrections.jsonl", "application/jsonl", lines.join(""));
}

// The file must stand alone, so it gets the page's styles as attributes, and the title and legend as text.
function saveChart(figure) {
  const chart = figure.querySelector("svg");
  const copy = chart.cloneNode(true);
  const copies = copy.querySelectorAll("*");
  const styles = ["fill", "stroke", "stroke-width", "stroke-dasharray", "opacity", "font-size", "font-family"];
  chart.querySelectorAll("*").forEach((node, index) => {
    for (const name of styles) copies[index].setAttribute(name, getComputedStyle(node).getPropertyValue(name));
  });
  const { width, height } = chart.viewBox.baseVal;
  const write = (words, y, source) => {
    const label = copy.appendChild(document.createElementNS(chart.namespaceURI, "text"));
    const attributes = { x: 0, y, fill: getComputedStyle(source).color, "font-size": 13, "font-family": "sans-serif" };
    for (const [name, value] of Object.entries(attributes)) label.setAttribute(name, value);
    label.textContent = words;
  };
  const title = chart.getAttribute("aria-label");
  const legend = [...figure.querySelectorAll(".legend span")];
  write(title, -14, figure);
  legend.forEach((entry, index) => write(`— ${entry.textContent}`, height + 18 * (index + 1), entry.firstChild));
  copy.setAttribute("viewBox", `-10 -32 ${width + 30} ${height + 42 + 18 * legend.length}`);
  copy.style.background = getComputedStyle(figure).backgroundColor;
  const name = title.replace(/\W+/g, "-").replace(/-$/, "");
  download(`${name}.svg`, "image/svg+xml", new XMLSerializer().serializeToString(copy));
}
