"use strict";
// Reads the recording that tape_log.h describes. The page computes no gradient itself.

const source = document.getElementById("recording");
const recording = JSON.parse(source.textContent);
const tapes = recording.tapes;

/** Creates an element. Strings among the children become text, never markup. */
function html(tag, className, ...children) {
  const element = document.createElement(tag);
  element.className = className;
  element.append(...children.flat(2).filter((child) => child));
  return element;
}

function svg(tag, attributes, children = []) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  for (const child of children) element.append(child);
  return element;
}

const label = (tape, node) => tape.nodes[node].name || `#${node + 1}`;
const counted = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;
const ranksOf = (id) => id.split(" ")[0].split(",").map(Number);
const givenInputs = (node) => node.inputs.filter((input) => input.node >= 0 || input.constant);

function expression(tape, node) {
  const inputs = givenInputs(tape.nodes[node]).map((input) =>
    input.node >= 0 ? label(tape, input.node) : input.constant);
  return tape.nodes[node].op + (inputs.length ? `(${inputs.join(", ")})` : "");
}

function bytesText(bytes) {
  if (bytes < 1024) return `${bytes} B`;
  return bytes < 2 ** 20 ? `${(bytes / 1024).toFixed(1)} KiB` : `${(bytes / 2 ** 20).toFixed(1)} MiB`;
}

const bytesOf = (tape, buffers) =>
  [...new Set(buffers)].reduce((sum, buffer) => sum + tape.buffer_bytes[buffer], 0);

/**
 * Aligns the ranks' lists, so that items with the same `collective_id` are in one slot. For each
 * slot it returns the index of each rank's item, or -1 where a rank waits for another.
 */
function align(lists) {
  const ids = lists.map((list) => new Set(list.map((item) => item.collective_id)));
  const next = lists.map(() => 0);
  const slots = [];
  for (;;) {
    const heads = lists.map((list, i) => list[next[i]]);
    if (!heads.some(Boolean)) return slots;
    const allReached = (id) =>
      heads.every((head, i) => !head || !ids[i].has(id) || head.collective_id === id);
    let moves = heads.map((head) => head && (!head.collective_id || allReached(head.collective_id)));
    if (!moves.some(Boolean)) moves = heads; // they come in different orders
    slots.push(moves.map((move, i) => (move ? next[i]++ : -1)));
  }
}

/** Tick 0 is the end of the forward pass. Each later tick holds a step of each rank that moves. */
const ticks = [tapes.map(() => -1), ...align(tapes.map((tape) => tape.steps))];

/** The state of tape `i` at `tick`: its current step, its gradients and its freed buffers. */
function stateAt(i, tick) {
  const steps = tapes[i].steps;
  const done = 1 + ticks.slice(0, tick + 1).reduce((last, slot) => Math.max(last, slot[i]), -1);
  const state = { done, step: steps[ticks[tick][i]], gradients: new Map(), freed: new Set() };
  for (const step of steps.slice(0, done)) {
    if (step.kind === "seed") state.gradients.clear();
    for (const term of step.kind === "bucket" ? [] : step.contributions)
      state.gradients.set(term.to, { ...term.sum, isPartial: term.awaited > 0 });
    for (const buffer of step.freed) state.freed.add(buffer);
  }
  return state;
}
