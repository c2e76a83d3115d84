"use strict";
// Reads the transcript; see transcript.h. Every number on the page is the engine's.

const transcript = JSON.parse(document.getElementById("transcript").textContent);
const lanes = transcript.lanes;

/** An element. Strings among the children become text, never markup. */
function make(tag, className, ...children) {
  const element = document.createElement(tag);
  element.className = className;
  element.append(...children.flat(2).filter((child) => child));
  return element;
}

function draw(tag, attributes, children = []) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  for (const child of children) element.append(child);
  return element;
}

const label = (lane, node) => lane.nodes[node].name || `#${node + 1}`;
const counted = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;
const ranksOf = (joint) => joint.split(" ")[0].split(",").map(Number);
const givenInputs = (node) => node.inputs.filter((input) => input.node >= 0 || input.constant);

function expression(lane, node) {
  const inputs = givenInputs(lane.nodes[node]).map((input) =>
    input.node >= 0 ? label(lane, input.node) : input.constant);
  return lane.nodes[node].op + (inputs.length ? `(${inputs.join(", ")})` : "");
}

function bytesText(bytes) {
  if (bytes < 1024) return `${bytes} B`;
  return bytes < 2 ** 20 ? `${(bytes / 1024).toFixed(1)} KiB` : `${(bytes / 2 ** 20).toFixed(1)} MiB`;
}

const bytesOf = (lane, buffers) =>
  [...new Set(buffers)].reduce((sum, buffer) => sum + lane.buffer_bytes[buffer], 0);

/**
 * Sets the lanes' lists side by side, so that items with the same `joint` share a slot. Returns for
 * each slot the index of each lane's item, or -1 where a lane waits for another.
 */
function align(lists) {
  const joints = lists.map((list) => new Set(list.map((item) => item.joint)));
  const next = lists.map(() => 0);
  const slots = [];
  for (;;) {
    const heads = lists.map((list, i) => list[next[i]]);
    if (!heads.some(Boolean)) return slots;
    const hasMet = (joint) =>
      heads.every((head, i) => !head || !joints[i].has(joint) || head.joint === joint);
    let moves = heads.map((head) => head && (!head.joint || hasMet(head.joint)));
    if (!moves.some(Boolean)) moves = heads; // they come in different orders
    slots.push(moves.map((move, i) => (move ? next[i]++ : -1)));
  }
}

/** Moment 0 is the end of the forward pass. Each later one holds a step of each lane that moves. */
const moments = [lanes.map(() => -1), ...align(lanes.map((lane) => lane.steps))];

/** What lane `i` has been through by `moment`. */
function stateAt(i, moment) {
  const steps = lanes[i].steps;
  const done = 1 + moments.slice(0, moment + 1).reduce((last, slot) => Math.max(last, slot[i]), -1);
  const state = { done, step: steps[moments[moment][i]], gradients: new Map(), freed: new Set() };
  for (const step of steps.slice(0, done)) {
    if (step.kind === "seed") state.gradients.clear();
    for (const share of step.kind === "bucket" ? [] : step.shares)
      state.gradients.set(share.to, { ...share.sum, isPartial: share.awaited > 0 });
    for (const buffer of step.freed) state.freed.add(buffer);
  }
  return state;
}
