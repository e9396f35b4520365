"use strict";

const byId = (id) => document.getElementById(id);
const { rows, stops } = JSON.parse(byId("data").textContent);
const pairs = [...document.querySelectorAll("#pairs .pair")];

// `cut` is how many of the pairs are removed at a stop.
function choose(index) {
  const { name, flag, kept, cut, x, y } = stops[index];
  for (const node of document.querySelectorAll("[data-name]")) node.textContent = name;
  for (const node of document.querySelectorAll("[data-flag]")) node.textContent = flag;
  for (const node of document.querySelectorAll("[data-stops]")) {
    const [first, end] = node.dataset.stops.split(" ").map(Number);
    node.hidden = index < first || index >= end;
  }
  byId("kept").textContent = kept.toLocaleString("en-US");
  byId("removed").textContent = (rows - kept).toLocaleString("en-US");
  byId("share").textContent = `${((100 * kept) / rows).toFixed(1)}%`;
  for (const end of ["x1", "x2"]) byId("rule").setAttribute(end, `${x}%`);
  byId("dot").setAttribute("cx", `${x}%`);
  byId("dot").setAttribute("cy", `${y}%`);
  byId("slider").setAttribute("aria-valuetext", name);
  if (!pairs.length) return;
  pairs.forEach((pair, at) => pair.classList.toggle("spared", at >= cut));
  byId("pairs").insertBefore(byId("threshold"), pairs[cut] ?? null);
  byId("beyond").hidden = cut === pairs.length;
  byId("unscored").hidden = cut < pairs.length;
}

async function copy(button) {
  const code = button.parentNode.querySelector("code");
  // Selected too, for browsers that keep a local file from the clipboard.
  getSelection().selectAllChildren(code);
  try {
    await navigator.clipboard.writeText(code.textContent);
    button.textContent = "Copied";
  } catch {
    button.textContent = "Selected";
  }
  setTimeout(() => (button.textContent = "Copy"), 1500);
}

for (const button of document.querySelectorAll(".command button")) {
  button.addEventListener("click", () => copy(button));
}
if (stops.length) {
  byId("slider").addEventListener("input", (event) => choose(event.target.valueAsNumber));
  choose(byId("slider").valueAsNumber);
}
