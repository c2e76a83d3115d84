// The main view: a column of rows for each rank, with arcs from each record to its inputs.

const rowHeight = 38;
const gutter = 56;

/** The calls that a node is in, outermost first. */
function callsAround(tape, node) {
  const calls = [];
  for (let call = node.call; call >= 0; call = tape.calls[call].parent) calls.unshift(call);
  return calls;
}

/** Rows are nodes, folded calls, headings of open calls, and at the end the buckets. */
function rowsOf(tape, isOpen) {
  const rows = [];
  let before = [];
  tape.nodes.forEach((node, index) => {
    const calls = callsAround(tape, node);
    const barrier = calls.findIndex((call) => tape.calls[call].is_barrier);
    const add = (kind, depth, call) => rows.push({
      kind, depth, call, nodes: [], collective_id: "", isInBarrier: barrier >= 0 && barrier <= depth });
    const folded = calls.findIndex((call, depth) => !isOpen(call, depth));
    calls.slice(0, folded < 0 ? calls.length : folded + 1).forEach((call, depth) => {
      if (call !== before[depth]) add(depth === folded ? "call" : "heading", depth, call);
    });
    if (folded < 0) add("node", calls.length);
    rows.at(-1).nodes.push(index);
    rows.at(-1).collective_id ||= node.collective_id;
    before = calls;
  });
  tape.steps.filter((step) => step.kind === "bucket").forEach((step, i) =>
    rows.push({ kind: "bucket", depth: 0, nodes: [], collective_id: step.collective_id, step,
      number: i + 1 }));
  return rows;
}

const badge = (text, kind = "") => text && html("span", `badge ${kind}`, text);
const shapeOf = (node) => node.shape + (node.global_shape && ` of global ${node.global_shape}`);
const lineOf = (thing) => recording.shows_lines && thing.line;

function textOf(tape, row) {
  const last = row.nodes.at(-1);
  const node = tape.nodes[last];
  const number = node && html("span", "number", `#${last + 1} `);
  if (row.kind === "bucket") {
    const names = row.step.contributions.map((term) => label(tape, term.to)).join(", ");
    return { what: [`Bucket ${row.number}`, badge(bytesText(row.step.bytes))], facts: [names] };
  }
  if (row.kind === "node") {
    return {
      what: [number, node.name && `${node.name} = `, expression(tape, last),
        badge(node.collective_id && node.note !== "implicit" && "collective"), badge(node.note),
        badge(node.global_shape && "global", "global")],
      facts: [node.value, shapeOf(node), lineOf(node)],
    };
  }
  const call = tape.calls[row.call];
  const collectives = row.nodes.filter((each) => tape.nodes[each].collective_id).length;
  return {
    what: [node ? "▸ " : "▾ ", number, call.name && `${call.name}: `, call.type,
      badge(call.is_barrier && "barrier", "barrier"),
      badge(collectives && counted(collectives, "collective"))],
    facts: [node && counted(row.nodes.length, "record"), node && shapeOf(node), lineOf(call)],
  };
}

function drawRow(tape, row) {
  const { what, facts } = textOf(tape, row);
  row.saved = row.nodes.flatMap((node) => tape.nodes[node].saved);
  const bytes = bytesOf(tape, row.saved);
  row.saves = html("span", "saves", bytes && `saves ${bytesText(bytes)}`);
  row.gradient = html("span", "gradient");
  const spans = facts.filter(Boolean).map((fact) => html("span", "", fact));
  row.element = html("div", `row ${row.kind}`, html("span", "what", what), row.gradient,
    html("span", "facts", spans, row.saves));
  row.element.title = facts.filter(Boolean).join("\n");
  row.element.classList.toggle("collective", row.collective_id !== "");
  row.element.classList.toggle("in-barrier", row.isInBarrier === true);
  row.element.style.cssText = `top: ${row.top}px; height: ${rowHeight}px; --depth: ${row.depth}`;
  return row.element;
}

/** An arc for each input. Those of an input that is used twice lie side by side. */
function drawArcs(tape, rowOf) {
  const arcs = [];
  tape.nodes.forEach((node, from) => node.inputs.forEach(({ node: to }, position) => {
    if (to < 0 || rowOf[to] === rowOf[from]) return;
    const [y, end] = [rowOf[from].top + 12, rowOf[to].top + 12];
    const repeats = node.inputs.slice(0, position).filter((input) => input.node === to).length;
    const x = gutter - Math.min(70, 14 + 14 * Math.log2((y - end) / rowHeight) + 9 * repeats);
    const element = svg("path", { d: `M${gutter} ${y}C${x} ${y} ${x} ${end} ${gutter} ${end}` });
    arcs.push({ from, element });
  }));
  return arcs;
}

/** Returns a view of each tape: its element, its rows and its arcs. */
function drawTapes(isOpen) {
  const lists = tapes.map((tape) => rowsOf(tape, isOpen));
  const slots = align(lists);
  const height = slots.length * rowHeight;
  return tapes.map((tape, i) => {
    const rows = lists[i];
    slots.forEach((slot, at) => slot[i] >= 0 && (rows[slot[i]].top = at * rowHeight));
    const rowOf = rows.flatMap((row) => row.nodes.map(() => row));
    const arcs = drawArcs(tape, rowOf);
    const dots = rows.filter((row) => row.nodes.length)
      .map((row) => svg("circle", { cx: gutter, cy: row.top + 12, r: 2.5 }));
    const body = html("div", "rows", svg("svg", { class: "arcs", width: gutter + 4, height },
      [...arcs.map((arc) => arc.element), ...dots]));
    for (const row of rows) body.append(drawRow(tape, row));
    body.style.height = `${height}px`;
    const heading = html("h2", "", html("span", "", tapes.length > 1 ? `Rank ${tape.rank}` : "Record"),
      html("span", "", "Gradient"));
    return { element: html("section", "rank", heading, body), rows, rowOf, arcs };
  });
}

/** Marks the current row and those that it contributes to, the gradients so far and what is freed. */
function highlight({ rows, rowOf, arcs }, { step, gradients, freed }) {
  const receivers = new Set(step?.contributions.map((term) => rowOf[term.to]));
  for (const row of rows) {
    const gradient = gradients.get(row.nodes.at(-1));
    row.gradient.textContent = gradient ? gradient.text + (gradient.isPartial ? " + …" : "") : "";
    row.gradient.classList.toggle("partial", gradient?.isPartial === true);
    row.saves.classList.toggle("freed", row.saved.every((buffer) => freed.has(buffer)));
    row.element.classList.toggle("now", !!step && (row === rowOf[step.node] || row.step === step));
    row.element.classList.toggle("gets", receivers.has(row));
  }
  for (const { from, element } of arcs)
    element.classList.toggle("now", step?.kind === "rule" && step.node === from);
}
