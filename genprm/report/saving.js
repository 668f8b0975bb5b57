// What a reader takes away from the report: corrections, and plots.

// Corrections wait in the browser's storage until the run uses them. They go by a solution's content, as the run's do.
const draftName = (card) => `genprm ${location.pathname} ${card.key}`;
let drafts = {};
try {
  drafts = localStorage;
} catch {
  window.onbeforeunload = () => (Object.keys(drafts).length ? "Your corrections will be lost." : undefined);
}

function download(name, type, content) {
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([content], { type }));
  link.download = name;
  link.click();
}

function forgetDraftIfUsed(card) {
  const { first_error, reason } = correctionOf(card);
  const used = card.correction;
  if (first_error === used?.first_error && reason.trim() === used.reason.trim()) delete drafts[draftName(card)];
}

function correctionOf(card) {
  const draft = drafts[draftName(card)];
  return draft ? JSON.parse(draft) : card.correction;
}

function correctedCards() {
  const cards = groups.filter((group) => group.correctable).flatMap((group) => group.cards.filter(correctionOf));
  return [...new Map(cards.map((card) => [card.key, card])).values()];
}

function correctionView(card) {
  const choice = element("select", "", new Option("Choose the first wrong step, or none…", ""), new Option("No step is wrong", -1));
  card.steps.forEach((step, index) => {
    const start = [step.text].flat().join("").slice(0, 50); // on a long card, the step itself is out of view
    choice.append(new Option(`Step ${index + 1} is the first wrong one: ${start}`, index));
  });
  choice.options[0].disabled = Boolean(card.correction); // it is in a file, which this page cannot take back
  choice.ariaLabel = "Your verdict";
  const reason = element("input", "");
  reason.placeholder = "What is wrong with it? On a training row, a judge that gives reasons learns this.";
  reason.ariaLabel = "Your reason";
  choice.onchange = reason.oninput = () => {
    const correction = { first_error: Number(choice.value), reason: choice.value === "-1" ? "" : reason.value };
    if (choice.value === "") delete drafts[draftName(card)];
    else drafts[draftName(card)] = JSON.stringify(correction);
    showCorrections();
  };
  return Object.assign(element("div", "correction", choice, reason), { card });
}

function showCorrections() {
  for (const { card, parentNode, children: [choice, reason] } of document.querySelectorAll(".correction")) {
    const correction = correctionOf(card);
    choice.value = correction ? correction.first_error : "";
    parentNode.querySelectorAll(".step").forEach((step, index) => step.classList.toggle("blamed", index === correction?.first_error));
    reason.hidden = !(correction?.first_error >= 0);
    if (!reason.hidden) reason.value = correction.reason;
  }
  const cards = correctedCards();
  byId("saving").hidden = !cards.some((card) => drafts[draftName(card)]);
  byId("save").textContent = `Save ${cards.length} correction${cards.length === 1 ? "" : "s"}`;
}

// Each file has a new name, and holds the corrections in use too. So no round can erase an earlier one.
function saveCorrections() {
  const lines = correctedCards().map((card) => JSON.stringify({ id: card.id, key: card.key, ...correctionOf(card) }));
  const time = new Date().toISOString().slice(0, 19).replaceAll(":", "-");
  download(`corrections-${time}.jsonl`, "application/jsonl", `${lines.join("\n")}\n`);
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
