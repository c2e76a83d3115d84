// The controls. The address ends in #step=N, so a step can be linked to.

const byId = (id) => document.getElementById(id);
const lastMoment = moments.length - 1;
const deepest = lanes[0].nodes.reduce((most, node) => Math.max(most, callsAround(lanes[0], node).length), 0);
const toggled = new Set(); // calls that the reader has opened or folded, against the depth
let depth = Math.min(transcript.depth, deepest);
let moment = 0;
let views = [];

function mark() {
  const states = lanes.map((lane, i) => stateAt(i, moment));
  views.forEach((view, i) => markLane(view, states[i]));
  byId("stories").replaceChildren(...lanes.map((lane, i) => drawStory(lane, states[i], moment)));
  byId("slider").value = moment;
  byId("counter").value = `Step ${moment} of ${lastMoment}`;
  byId("first").disabled = byId("back").disabled = moment === 0;
  byId("next").disabled = byId("last").disabled = moment === lastMoment;
}

function go(to) {
  moment = Math.max(0, Math.min(lastMoment, to));
  mark();
  document.querySelector(".row.now")?.scrollIntoView({ block: "nearest" });
}

function step(to) {
  go(to);
  history.replaceState(null, "", `#step=${moment}`);
}

/** A click opens or folds a call. On any other row, it goes to that row's next step. */
function click(i, row) {
  if (row.call !== undefined) {
    if (!toggled.delete(row.call)) toggled.add(row.call);
    return layOut();
  }
  const isIts = (slot) => {
    const each = lanes[i].steps[slot[i]];
    return each && (each === row.step || (each.kind === "rule" && [each.node,
      ...each.shares.map((share) => share.to)].includes(row.nodes[0])));
  };
  const later = moments.findIndex((slot, at) => at > moment && isIts(slot));
  const found = later >= 0 ? later : moments.findIndex(isIts);
  if (found >= 0) step(found);
}

function layOut() {
  views = drawLanes((call, level) => level < depth !== toggled.has(call));
  views.forEach((view, i) => view.rows.forEach((row) => (row.element.onclick = () => click(i, row))));
  byId("lanes").replaceChildren(...views.map((view) => view.element));
  byId("fold").disabled = depth === 0;
  byId("unfold").disabled = depth === deepest;
  mark();
}

function foldTo(level) {
  depth = Math.max(0, Math.min(deepest, level));
  toggled.clear();
  layOut();
}

const actions = [
  ["first", ["Home"], () => step(0)],
  ["back", ["ArrowLeft"], () => step(moment - 1)],
  ["next", ["ArrowRight"], () => step(moment + 1)],
  ["last", ["End"], () => step(lastMoment)],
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
byId("slider").max = lastMoment;
byId("slider").oninput = (event) => step(Number(event.target.value));
byId("folding").hidden = deepest === 0;
document.title = byId("title").textContent = transcript.title;
layOut();
onhashchange();
