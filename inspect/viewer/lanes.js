// The tape: a lane of rows for each rank, with arcs from each record to its inputs.

const rowHeight = 38;
const gutter = 56;

/** The calls that a node is in, outermost first. */
function callsAround(lane, node) {
  const calls = [];
  for (let call = node.call; call >= 0; call = lane.calls[call].parent) calls.unshift(call);
  return calls;
}

/** Rows are nodes, folded calls, headings of open calls, and at the end the buckets. */
function rowsOf(lane, isOpen) {
  const rows = [];
  let before = [];
  lane.nodes.forEach((node, index) => {
    const calls = callsAround(lane, node);
    const barredAt = calls.findIndex((call) => lane.calls[call].is_barrier);
    const add = (kind, depth, call) => rows.push({
      kind, depth, call, nodes: [], joint: "", isBarred: barredAt >= 0 && barredAt <= depth });
    const folded = calls.findIndex((call, depth) => !isOpen(call, depth));
    calls.slice(0, folded < 0 ? calls.length : folded + 1).forEach((call, depth) => {
      if (call !== before[depth]) add(depth === folded ? "call" : "heading", depth, call);
    });
    if (folded < 0) add("node", calls.length);
    rows.at(-1).nodes.push(index);
    rows.at(-1).joint ||= node.joint;
    before = calls;
  });
  lane.steps.filter((step) => step.kind === "bucket").forEach((step, i) =>
    rows.push({ kind: "bucket", depth: 0, nodes: [], joint: step.joint, step, number: i + 1 }));
  return rows;
}

const badge = (text, kind = "") => text && make("span", `badge ${kind}`, text);
const lineOf = (thing) => transcript.shows_lines && thing.line;

function wordsOf(lane, row) {
  const last = row.nodes.at(-1);
  const node = lane.nodes[last];
  const number = node && make("span", "number", `#${last + 1} `);
  if (row.kind === "bucket") {
    const names = row.step.shares.map((share) => label(lane, share.to)).join(", ");
    return { what: [`Bucket ${row.number}`, badge(bytesText(row.step.bytes))], facts: [names] };
  }
  if (row.kind === "node") {
    return {
      what: [number, node.name && `${node.name} = `, expression(lane, last),
        badge(node.joint && "collective"), badge(node.note)],
      facts: [node.value, node.shape, lineOf(node)],
    };
  }
  const call = lane.calls[row.call];
  const collectives = row.nodes.filter((each) => lane.nodes[each].joint).length;
  return {
    what: [node ? "▸ " : "▾ ", number, call.name && `${call.name}: `, call.type,
      badge(call.is_barrier && "barrier", "barrier"),
      badge(collectives && counted(collectives, "collective"))],
    facts: [node && counted(row.nodes.length, "record"), node?.shape, lineOf(call)],
  };
}

function drawRow(lane, row) {
  const { what, facts } = wordsOf(lane, row);
  row.saved = row.nodes.flatMap((node) => lane.nodes[node].saved);
  const bytes = bytesOf(lane, row.saved);
  row.saves = make("span", "saves", bytes && `saves ${bytesText(bytes)}`);
  row.gradient = make("span", "gradient");
  const spans = facts.filter(Boolean).map((fact) => make("span", "", fact));
  row.element = make("div", `row ${row.kind}`, make("span", "what", what), row.gradient,
    make("span", "facts", spans, row.saves));
  row.element.title = facts.filter(Boolean).join("\n");
  row.element.classList.toggle("joint", row.joint !== "");
  row.element.classList.toggle("barred", row.isBarred === true);
  row.element.style.cssText = `top: ${row.top}px; height: ${rowHeight}px; --depth: ${row.depth}`;
  return row.element;
}

/** An arc for each input. Those of an input that is used twice lie side by side. */
function drawArcs(lane, rowOf) {
  const arcs = [];
  lane.nodes.forEach((node, from) => node.inputs.forEach(({ node: to }, place) => {
    if (to < 0 || rowOf[to] === rowOf[from]) return;
    const [y, end] = [rowOf[from].top + 12, rowOf[to].top + 12];
    const repeats = node.inputs.slice(0, place).filter((input) => input.node === to).length;
    const x = gutter - Math.min(70, 14 + 14 * Math.log2((y - end) / rowHeight) + 9 * repeats);
    const element = draw("path", { d: `M${gutter} ${y}C${x} ${y} ${x} ${end} ${gutter} ${end}` });
    arcs.push({ from, element });
  }));
  return arcs;
}

/** Returns a view of each lane: its element, its rows and its arcs. */
function drawLanes(isOpen) {
  const lists = lanes.map((lane) => rowsOf(lane, isOpen));
  const slots = align(lists);
  const height = slots.length * rowHeight;
  return lanes.map((lane, i) => {
    const rows = lists[i];
    slots.forEach((slot, at) => slot[i] >= 0 && (rows[slot[i]].top = at * rowHeight));
    const rowOf = rows.flatMap((row) => row.nodes.map(() => row));
    const arcs = drawArcs(lane, rowOf);
    const dots = rows.filter((row) => row.nodes.length)
      .map((row) => draw("circle", { cx: gutter, cy: row.top + 12, r: 2.5 }));
    const body = make("div", "rows", draw("svg", { class: "arcs", width: gutter + 4, height },
      [...arcs.map((arc) => arc.element), ...dots]));
    for (const row of rows) body.append(drawRow(lane, row));
    body.style.height = `${height}px`;
    const heading = make("h2", "", make("span", "", lanes.length > 1 ? `Rank ${lane.rank}` : "Record"),
      make("span", "", "Gradient"));
    return { element: make("section", "lane", heading, body), rows, rowOf, arcs };
  });
}

/** Marks the row that runs, those that it gives to, the gradients so far and what is freed. */
function markLane({ rows, rowOf, arcs }, { step, gradients, freed }) {
  const getters = new Set(step?.shares.map((share) => rowOf[share.to]));
  for (const row of rows) {
    const gradient = gradients.get(row.nodes.at(-1));
    row.gradient.textContent = gradient ? gradient.text + (gradient.isPartial ? " + …" : "") : "";
    row.gradient.classList.toggle("partial", gradient?.isPartial === true);
    row.saves.classList.toggle("freed", row.saved.every((buffer) => freed.has(buffer)));
    row.element.classList.toggle("now", !!step && (row === rowOf[step.node] || row.step === step));
    row.element.classList.toggle("gets", getters.has(row));
  }
  for (const { from, element } of arcs)
    element.classList.toggle("now", step?.kind === "rule" && step.node === from);
}
