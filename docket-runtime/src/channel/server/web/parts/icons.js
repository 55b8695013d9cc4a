// Line drawings on a grid of 24. Each stands beside a word, so a screen reader skips it.

import { h } from "../core/view.js";

const PATHS = {
  needs: "M3 13l3-8h12l3 8v6H3zM3 13h5l1.5 3h5l1.5-3h5",
  runs: "M3 12h4l3-7 4 14 3-7h4",
  tasks: "M4 7l1.5 1.5L8 5.5M4 17l1.5 1.5L8 15.5M12 7h8M12 17h8",
  fleet: "M4 4h6v6H4zM14 4h6v6h-6zM4 14h6v6H4zM14 14h6v6h-6z",
  log: "M6 3h9l4 4v14H6zM10 12h5M10 16h5M10 8h2",
  check: "M6 12.5l4 4 8-9",
  back: "M14 6l-6 6 6 6",
  down: "M6 9l6 6 6-6",
  search: "M11 4a7 7 0 100 14 7 7 0 000-14zM16 16l4.5 4.5",
};

/** @param {keyof typeof PATHS} name */
export const icon = (name) => h("svg.icon", { viewBox: "0 0 24 24", "aria-hidden": true }, h("path", { d: PATHS[name] }));
