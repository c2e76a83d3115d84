// The controls. The address ends in #step=N, so a step can be linked to.

const byId = (id) => document.getElementById(id);
const lastTick = ticks.length - 1;
const maxDepth = tapes[0].nodes.reduce((most, node) => Math.max(most, callsAround(tapes[0], node).length), 0);
const toggled = new Set(); // the calls that the reader has opened or folded by a click
let depth = Math.min(Number(source.dataset.depth), maxDepth);
let tick = 0;
let views = [];

function update() {
  const states = tapes.map((tape, i) => stateAt(i, tick));
  views.forEach((view, i) => highlight(view, states[i]));
  byId("panels").replaceChildren(...tapes.map((tape, i) => drawPanel(tape, states[i], tick)));
  byId("slider").value = tick;
  byId("counter").value = `Step ${tick} of ${lastTick}`;
  byId("first").disabled = byId("back").disabled = tick === 0;
  byId("next").disabled = byId("last").disabled = tick === lastTick;
}

function go(to) {
  tick = Math.max(0, Math.min(lastTick, to));
  update();
  document.querySelector(".row.now")?.scrollIntoView({ block: "nearest" });
}

function step(to) {
  go(to);
  history.replaceState(null, "", `#step=${tick}`);
}

/** A click opens or folds a call. On any other row, it goes to that row's next step. */
function click(i, row) {
  if (row.call !== undefined) {
    if (!toggled.delete(row.call)) toggled.add(row.call);
    return layOut();
  }
  const involvesRow = (slot) => {
    const each = tapes[i].steps[slot[i]];
    return each && (each === row.step || (each.kind === "rule" && [each.node,
      ...each.contributions.map((term) => term.to)].includes(row.nodes[0])));
  };
  const later = ticks.findIndex((slot, at) => at > tick && involvesRow(slot));
  const found = later >= 0 ? later : ticks.findIndex(involvesRow);
  if (found >= 0) step(found);
}

function layOut() {
  views = drawTapes((call, level) => level < depth !== toggled.has(call));
  views.forEach((view, i) => view.rows.forEach((row) => (row.element.onclick = () => click(i, row))));
  byId("ranks").replaceChildren(...views.map((view) => view.element));
  byId("fold").disabled = depth === 0;
  byId("unfold").disabled = depth === maxDepth;
  update();
}

function foldTo(level) {
  depth = Math.max(0, Math.min(maxDepth, level));
  toggled.clear();
  layOut();
}

const actions = [
  ["first", ["Home"], () => step(0)],
  ["back", ["ArrowLeft"], () => step(tick - 1)],
  ["next", ["ArrowRight"], () => step(tick + 1)],
  ["last", ["End"], () => step(lastTick)],
  ["fold", ["-"], () => foldTo(depth - 1)],
  ["unfold", ["+", "="], () => foldTo(depth + 1)],
];
for (const [id, , act] of actions) byId(id).onclick = act;
onkeydown = (event) => {
  const action = actions.find(([, keys]) => keys.includes(event.key));
  if (!action || event.altKey || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  action[2]();
};
onhashchange = () => go(Number(location.hash.match(/step=(\d+)/)?.[1] ?? 0));
byId("slider").max = lastTick;
byId("slider").oninput = (event) => step(Number(event.target.value));
byId("folding").hidden = maxDepth === 0;
document.title = byId("title").textContent = recording.title;
layOut();
onhashchange();
