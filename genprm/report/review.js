// The queue for review, and the keys that work on any card that can be corrected.
function queueGroup(rows) {
  const cards = rows.map(({ place: [group, index], opinions, blamed, marks }) => {
    const card = groups[group].cards[index];
    const facts = [groups[group].name, ...card.facts];
    return { ...card, facts, opinions, blamed, kinds: [...card.kinds, ...marks] };
  });
  return { name: "The queue for review", cards, correctable: true };
}

function goToCard(index) {
  if (index < 0 || index >= matches.length) return;
  while (byId("cards").childElementCount <= index) showMore();
  const view = byId("cards").children[index];
  view.focus({ preventScroll: true });
  view.scrollIntoView();
}

function goToFirstUnchecked() {
  goToCard(Math.max(0, matches.findIndex((card) => !correctionOf(card))));
}

function markRight(choice) {
  choice.value = -1;
  choice.onchange();
}

// It takes the step that someone blamed. If nobody did, nothing is recorded until the reader picks one.
function markWrong(choice, card) {
  const step = card.blamed?.[0] ?? card.steps.findIndex((each) => each.verdict === false);
  if (!(correctionOf(card)?.first_error >= 0)) {
    choice.value = step < 0 ? "" : step;
    choice.onchange();
  }
  choice.focus();
}

function onKey(event) {
  const view = event.target.closest("article");
  const typing = event.target.matches("input, #group");
  const key = typing ? view && event.key === "Enter" && "n" : event.key.toLowerCase();
  if (!groups[chosen.group].correctable || event.ctrlKey || event.metaKey || event.altKey) return;
  const index = [...byId("cards").children].indexOf(view);
  const choice = view?.querySelector("select");
  if (key === "n" && !view) goToFirstUnchecked();
  else if (key === "s" && !byId("saving").hidden && !event.repeat) saveCorrections();
  else if (!view) return;
  else if (key === "n") goToCard(index + 1);
  else if (key === "p") goToCard(index - 1);
  else if (key === "w") markWrong(choice, matches[index]);
  else if (key === "r" && !event.repeat) {
    markRight(choice);
    goToCard(index + 1);
  } else return;
  event.preventDefault();
}
