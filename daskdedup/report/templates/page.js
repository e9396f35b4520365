"use strict";

const byId = (id) => document.getElementById(id);
const { rows, stops, shown } = JSON.parse(byId("data").textContent);
const pairs = [...document.querySelectorAll("#pairs .pair")];

// A stop is its eps as text, the rows kept, how many of the pairs are removed, and its point.
function choose(index) {
  const [eps, kept, cut, x, y] = stops[index];
  for (const node of document.querySelectorAll("[data-eps]")) node.textContent = eps;
  byId("kept").textContent = kept.toLocaleString("en-US");
  byId("removed").textContent = (rows - kept).toLocaleString("en-US");
  byId("share").textContent = `${((100 * kept) / rows).toFixed(1)}%`;
  byId("rule").setAttribute("transform", `translate(${x})`);
  byId("dot").setAttribute("transform", `translate(${x} ${y})`);
  byId("slider").setAttribute("aria-valuetext", eps);
  if (!pairs.length) return;
  pairs.forEach((pair, at) => {
    pair.hidden = at < cut - shown[0] || at >= cut + shown[1];
    pair.classList.toggle("spared", at >= cut);
  });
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
