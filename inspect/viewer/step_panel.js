// The side panel: each rank's current step in words, and its memory.

const maxShown = 12;
const code = (text) => html("code", "", text);
const remark = (...words) => html("p", "aside", words);

/** One equation to a line, with its letters in italics. */
function drawRule(rule) {
  return html("div", "rule", rule.split(/, (?=d[a-z] =)|: (?=d[a-z] =)/).map((line) =>
    html("div", "", line.split(/\b(d?[abcgxy])\b/).map((part, i) =>
      i % 2 ? html("i", "", part) : part))));
}

/** Names a value's buffer, in colour if another value of the step lies in it too. */
function bufferChip(step, { buffer }) {
  const users = [step.gradient, ...step.contributions.map((term) => term.value)];
  const isShared = users.filter((value) => value.buffer === buffer).length > 1;
  const chip = html("span", isShared ? "buffer shared" : "buffer",
    `${isShared ? "shared " : ""}buffer ${buffer + 1}`);
  chip.style.setProperty("--hue", (buffer * 137) % 360);
  return buffer >= 0 && chip;
}

function drawContribution(tape, step, { to, value, sum, before, awaited }) {
  return html("div", "contribution", `${label(tape, to)} gets `, code(value.text),
    bufferChip(step, value),
    before && html("div", "sum", "It is added to ", code(before), ", which makes ", code(sum.text),
      bufferChip(step, sum)),
    awaited > 0 && html("div", "aside", `It waits for ${counted(awaited, "more contribution")}.`));
}

function drawFirstFew(contributions, drawOne) {
  return [...contributions.slice(0, maxShown).map(drawOne),
    contributions.length > maxShown && remark(`And ${contributions.length - maxShown} more.`)];
}

/** What the rule's letters stand for. */
function legend(tape, node) {
  const inputs = givenInputs(node);
  return "In the rule, " + inputs.slice(0, 3).map((input, i) => {
    const value = input.node < 0 ? input.constant
      : label(tape, input.node) + (tape.nodes[input.node].value && ` (${tape.nodes[input.node].value})`);
    return `${inputs.length === 1 ? "x" : "abc"[i]} is ${value}; `;
  }).join("") + (node.value ? `the output is ${node.value}.` : "");
}

const ranksText = (step) => `ranks ${ranksOf(step.collective_id).join(", ")}`;

/** For each kind of step: a heading, and what follows it. */
const describers = {
  seed: (tape, step) => [`Backward starts at ${label(tape, step.node)}`,
    tapes.length > 1 && remark("N ranks that share one loss each start from 1/N, and their gradients add up."),
    step.contributions.map((term) => drawContribution(tape, step, term))],
  rule: (tape, step, node) => [`${label(tape, step.node)} = ${expression(tape, step.node)}`,
    lineOf(node) && remark(node.line),
    node.rule && [drawRule(node.rule), remark(legend(tape, node))],
    step.collective_id && remark(`A collective: ${ranksText(step)} run this rule together.`,
      node.note === "implicit" && " An op on global tensors has added it."),
    html("p", "incoming", "g, at its output, is ", code(step.gradient.text),
      bufferChip(step, step.gradient)),
    drawFirstFew(step.contributions, (term) => drawContribution(tape, step, term))],
  recompute: (tape, step) => ["The forward runs again",
    html("p", "", `That restores ${bytesText(bytesOf(tape, step.restored))} of saved values, `,
      `which the rule of ${label(tape, step.node)} and those before it need.`)],
  gather: (tape, step) => ["Sharded weights are gathered",
    html("p", "", `The next rules need them whole, from ${ranksText(step)}.`)],
  bucket: (tape, step) => [`A bucket of ${bytesText(step.bytes)} starts its all-reduce`,
    html("p", "", `These gradients are complete here, so ${ranksText(step)} start to sum them:`),
    drawFirstFew(step.contributions, (term) => html("div", "contribution", label(tape, term.to)))],
  result: (tape, step) => ["The gradients", drawFirstFew(step.contributions, (term) =>
    html("div", "contribution", `${label(tape, term.to)}: `, code(term.sum.text),
      term.awaited > 0 && " on this rank, not yet reduced"))],
};

function describe(tape, { step, done }, tick) {
  if (step) return describers[step.kind](tape, step, tape.nodes[step.node]);
  if (tick > 0) return [done < tape.steps.length ? "It waits for the other ranks" : "It is done"];
  return ["The forward pass is done", html("p", "", `The tape has ${counted(tape.nodes.length, "record")}. `,
    tape.steps.length ? "Press → to step through backward, newest record first, and ← to go back."
      : "No backward pass was recorded."),
    drawFirstFew(tape.gathers, (gather) => html("div", "contribution", "An implicit gather of ",
      code(gather.shape), lineOf(gather) && ` at ${gather.line}`))];
}

/** Saved values and gradients after each step, stacked. */
function drawMemory(tape, { step, done }) {
  const steps = tape.steps;
  const most = steps.reduce((top, each) => Math.max(top, each.saved_bytes + each.gradient_bytes), 1);
  const area = (kind, low, high) => svg("path", { class: kind, d: steps.map((each, x) =>
    `M${x} ${1 - low(each) / most}h1V${1 - high(each) / most}h-1z`).join("") });
  const saved = (each) => each.saved_bytes;
  const now = steps[done - 1] ?? { ...steps[0], gradient_bytes: 0 };
  const x = Math.max(0, done - 0.5);
  const freed = bytesOf(tape, step?.freed ?? []);
  return html("div", "memory",
    svg("svg", { viewBox: `0 0 ${steps.length} 1`, preserveAspectRatio: "none" }, [
      area("saved", () => 0, saved),
      area("gradients", saved, (each) => each.saved_bytes + each.gradient_bytes),
      svg("line", { x1: x, x2: x, y1: 0, y2: 1 })]),
    remark("In memory: ", html("span", "saved", `${bytesText(now.saved_bytes)} saved`), ", ",
      html("span", "gradients", `${bytesText(now.gradient_bytes)} of gradients`), ".",
      freed && ` This step freed ${bytesText(freed)}.`));
}

function drawPanel(tape, state, tick) {
  const [heading, ...rest] = describe(tape, state, tick);
  const pass = tape.steps.at(-1)?.pass > 1 && state.step && `Pass ${state.step.pass}`;
  const caption = [tapes.length > 1 && `Rank ${tape.rank}`, pass].filter(Boolean).join(" · ");
  return html("section", "panel", caption && html("h2", "", caption), html("h3", "", heading), rest,
    tape.steps.length && drawMemory(tape, state));
}
