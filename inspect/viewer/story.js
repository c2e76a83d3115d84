// The side panel: one lane's step in words, and its memory.

const mostShares = 12;
const code = (text) => make("code", "", text);
const remark = (...words) => make("p", "aside", words);

/** One equation to a line, with its letters in italics. */
function drawRule(rule) {
  return make("div", "rule", rule.split(/, (?=d[a-z] =)|: (?=d[a-z] =)/).map((line) =>
    make("div", "", line.split(/\b(d?[abcgxy])\b/).map((part, i) =>
      i % 2 ? make("i", "", part) : part))));
}

/** Names a value's buffer, in colour if another value of the step lies in it too. */
function bufferChip(step, { buffer }) {
  const users = [step.gradient, ...step.shares.map((share) => share.contribution)];
  const isShared = users.filter((value) => value.buffer === buffer).length > 1;
  const chip = make("span", isShared ? "buffer shared" : "buffer",
    `${isShared ? "shared " : ""}buffer ${buffer + 1}`);
  chip.style.setProperty("--hue", (buffer * 137) % 360);
  return buffer >= 0 && chip;
}

function drawShare(lane, step, { to, contribution, sum, before, awaited }) {
  return make("div", "share", `${label(lane, to)} gets `, code(contribution.text),
    bufferChip(step, contribution),
    before && make("div", "sum", "It is added to ", code(before), ", which makes ", code(sum.text),
      bufferChip(step, sum)),
    awaited > 0 && make("div", "aside", `It waits for ${counted(awaited, "more contribution")}.`));
}

function some(shares, drawOne) {
  return [...shares.slice(0, mostShares).map(drawOne),
    shares.length > mostShares && remark(`And ${shares.length - mostShares} more.`)];
}

/** What the rule's letters stand for. */
function legend(lane, node) {
  const inputs = givenInputs(node);
  return "In the rule, " + inputs.slice(0, 3).map((input, i) => {
    const value = input.node < 0 ? input.constant
      : label(lane, input.node) + (lane.nodes[input.node].value && ` (${lane.nodes[input.node].value})`);
    return `${inputs.length === 1 ? "x" : "abc"[i]} is ${value}; `;
  }).join("") + (node.value ? `the output is ${node.value}.` : "");
}

const among = (step) => `ranks ${ranksOf(step.joint).join(", ")}`;

/** For each kind of step: a heading, and what follows it. */
const tellers = {
  seed: (lane, step) => [`Backward starts at ${label(lane, step.node)}`,
    step.shares.map((share) => drawShare(lane, step, share))],
  rule: (lane, step, node) => [`${label(lane, step.node)} = ${expression(lane, step.node)}`,
    lineOf(node) && remark(node.line),
    node.rule && [drawRule(node.rule), remark(legend(lane, node))],
    step.joint && remark(`A collective: ${among(step)} run this rule together.`),
    make("p", "incoming", "g, at its output, is ", code(step.gradient.text),
      bufferChip(step, step.gradient)),
    some(step.shares, (share) => drawShare(lane, step, share))],
  recompute: (lane, step) => ["The forward runs again",
    make("p", "", `That restores ${bytesText(bytesOf(lane, step.restored))} of saved values, `,
      `which the rule of ${label(lane, step.node)} and those before it need.`)],
  gather: (lane, step) => ["Sharded weights are gathered",
    make("p", "", `The next rules need them whole, from ${among(step)}.`)],
  bucket: (lane, step) => [`A bucket of ${bytesText(step.bytes)} sets out`,
    make("p", "", `These gradients are complete here, so ${among(step)} start to average them:`),
    some(step.shares, (share) => make("div", "share", label(lane, share.to)))],
  result: (lane, step) => ["The gradients", some(step.shares, (share) =>
    make("div", "share", `${label(lane, share.to)}: `, code(share.sum.text),
      share.awaited > 0 && " on this rank, not yet averaged"))],
};

function tell(lane, { step, done }, moment) {
  if (step) return tellers[step.kind](lane, step, lane.nodes[step.node]);
  if (moment > 0) return [done < lane.steps.length ? "It waits for the other ranks" : "It is done"];
  return ["The forward pass is done", make("p", "", `The tape has ${counted(lane.nodes.length, "record")}. `,
    lane.steps.length ? "Press → to step through backward, newest record first, and ← to go back."
      : "No backward pass was recorded.")];
}

/** Saved values and gradients after each step, stacked. */
function drawMemory(lane, { step, done }) {
  const steps = lane.steps;
  const most = steps.reduce((top, each) => Math.max(top, each.saved_bytes + each.gradient_bytes), 1);
  const area = (kind, low, high) => draw("path", { class: kind, d: steps.map((each, x) =>
    `M${x} ${1 - low(each) / most}h1V${1 - high(each) / most}h-1z`).join("") });
  const saved = (each) => each.saved_bytes;
  const now = steps[done - 1] ?? { ...steps[0], gradient_bytes: 0 };
  const x = Math.max(0, done - 0.5);
  const freed = bytesOf(lane, step?.freed ?? []);
  return make("div", "memory",
    draw("svg", { viewBox: `0 0 ${steps.length} 1`, preserveAspectRatio: "none" }, [
      area("saved", () => 0, saved),
      area("gradients", saved, (each) => each.saved_bytes + each.gradient_bytes),
      draw("line", { x1: x, x2: x, y1: 0, y2: 1 })]),
    remark("In memory: ", make("span", "saved", `${bytesText(now.saved_bytes)} saved`), ", ",
      make("span", "gradients", `${bytesText(now.gradient_bytes)} of gradients`), ".",
      freed && ` This step freed ${bytesText(freed)}.`));
}

function drawStory(lane, state, moment) {
  const [heading, ...rest] = tell(lane, state, moment);
  const pass = lane.steps.at(-1)?.pass > 1 && state.step && `Pass ${state.step.pass}`;
  const place = [lanes.length > 1 && `Rank ${lane.rank}`, pass].filter(Boolean).join(" · ");
  return make("section", "story", place && make("h2", "", place), make("h3", "", heading), rest,
    lane.steps.length && drawMemory(lane, state));
}
