// The report's critique browser.
const { groups, queue, training, contexts, trees } = JSON.parse(byId("data").textContent);
const PAGE = 25;
const KINDS = {
  all: "All", disputed: "Disputed", held_out: "Held out", flagged: "Flagged", passed: "Passed", false_pass: "False passes",
  false_alarm: "False alarms", wrong_step: "Wrong step", failed: "Not judged", rejected: "Rejects", checked: "Checked",
};
const chosen = { group: 0, kind: "all", query: "", ...history.state };
const plain = (words) => words.toLowerCase().replaceAll("_", " ");
let matches = [];

function searchable(card) {
  const parts = [card.id, card.conclusion, card.facts.join("\n"), card.problem, card.reasoning];
  for (const step of card.steps) parts.push(step.text, step.why);
  for (const [heading, said] of card.calls) if (!heading.startsWith("Request")) parts.push(said);
  return plain(parts.map((part) => [part].flat().join("")).join("\n"));
}

function showMore() {
  const shown = byId("cards").childElementCount;
  for (const card of matches.slice(shown, shown + PAGE)) {
    const view = byId("cards").appendChild(cardView(card, contexts));
    view.tabIndex = -1;
    if (card.opinions) view.prepend(element("div", "opinions", ...card.opinions.map((said) => element("span", "", said))));
    if (groups[chosen.group].correctable) view.append(correctionView(card));
  }
  byId("more").hidden = shown + PAGE >= matches.length;
  showCorrections();
}

function refresh() {
  const group = groups[chosen.group];
  const query = plain(chosen.query.trim());
  const found = query ? group.cards.filter((card) => (card.words ??= searchable(card)).includes(query)) : group.cards;
  const ofKind = (name) => found.filter((card) => name === "all" || card.kinds.includes(name));
  byId("group").selectedIndex = chosen.group;
  byId("search").value = chosen.query;
  byId("keys").hidden = !group.correctable;
  for (const button of byId("kinds").children) {
    const count = ofKind(button.value).length;
    button.textContent = `${KINDS[button.value]} ${count}`;
    button.hidden = !count && ![chosen.kind, "all"].includes(button.value);
    button.setAttribute("aria-pressed", button.value === chosen.kind);
  }
  matches = ofKind(chosen.kind);
  const limit = group.cut ? " The run's files hold more than this page does." : "";
  byId("count").textContent = `${matches.length} of ${group.cards.length} critiques.${limit}`;
  byId("cards").replaceChildren();
  showMore();
}

// The choice is kept in the browser's history, so that Back and a reload return to it.
function choose(changes) {
  Object.assign(chosen, changes);
  refresh();
  if (byId("critiques").getBoundingClientRect().top < 0) byId("critiques").scrollIntoView();
  history.replaceState(chosen, "");
}

Object.assign(formulas, trees);
correctedCards().forEach(forgetDraftIfUsed);
groups.push(queueGroup(queue));
if (!groups[chosen.group]) chosen.group = 0;
for (const group of groups) byId("group").append(new Option(group.name));
for (const kind of Object.keys(KINDS)) {
  byId("kinds").append(Object.assign(element("button", ""), { value: kind, onclick: () => choose({ kind }) }));
}
for (const link of document.querySelectorAll("#funnel a")) {
  const group = groups.findIndex((each) => each.name === training);
  link.onclick = () => choose({ group, kind: "rejected", query: `rejected: ${link.textContent}` });
}
for (const button of document.querySelectorAll("figure button")) button.onclick = () => saveChart(button.parentNode);
byId("group").onchange = (event) => choose({ group: event.target.selectedIndex, kind: "all" });
byId("search").oninput = (event) => choose({ query: event.target.value });
byId("review").append(` (${queue.filter((row) => row.marks.includes("disputed")).length} disputed)`);
byId("review").onclick = (event) => {
  event.preventDefault();
  choose({ group: groups.length - 1, kind: "all", query: "" });
  byId("critiques").scrollIntoView();
  goToFirstUnchecked();
};
document.onkeydown = onKey;
byId("more").onclick = showMore;
byId("save").onclick = saveCorrections;
window.onhashchange = () => history.replaceState(chosen, "");
window.onstorage = showCorrections;
refresh();
