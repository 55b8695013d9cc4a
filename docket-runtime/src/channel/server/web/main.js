// The web pages. They are plain modules with no build step: `core/` draws, routes and talks to the server, `parts/` has
// what screens share, and `screens/` has the screens. Each new file needs a line in `files.rs`.
//
// A screen is a component that describes all of itself from the address and the server's data. It is drawn again on
// every event, answer and second, and only the differences reach the document. So it never touches an element itself.
//
//     export const tasksScreen = component(() => {
//       // State that the address does not hold lives here, until the address's path changes.
//       return (/** @type {Place} */ { path, query }) => {
//         const found = read(withQuery("tasks/search", query), { slot: "tasks" });
//         return page({ title: "Tasks" },
//           filterBar({ filters: [{ name: "q", label: "Search tasks", type: "search" }] }),
//           loaded(found, ({ tasks, next }) => [
//             liveTable({ key: found.path, label: "Tasks", items: tasks, keyOf: (task) => task.id, empty: empty("No tasks"), columns: [
//               { name: "Task", class: "main", cell: (task) => taskLink(task.id) },
//               { name: "Orders", cell: ({ id }) => h("div.actions", action({
//                 label: "Cancel…", tone: "danger", confirm: { title: `Cancel ${id}?` }, run: () => order("cancel", { task: id }),
//               })) },
//             ] }),
//             paging({ next }),
//           ]));
//       };
//     });
//
// Read with `read`, change things only through `action`, and put rows that can change in `liveList` or `liveTable`.
// Code that changes state outside a handler, as after an `await`, calls `redraw`.

import { href, place, signInCode } from "./core/address.js";
import { connect } from "./core/connection.js";
import { session } from "./core/session.js";
import { aroundEachDraw, h, mount, redraw } from "./core/view.js";
import { doorstep, frame } from "./frame.js";
import { announce, announcement } from "./parts/announce.js";
import { dialog } from "./parts/dialog.js";
import { empty, page } from "./parts/layout.js";
import { answersScreen } from "./screens/answers.js";
import { fleetScreen } from "./screens/fleet.js";
import { logScreen } from "./screens/log.js";
import { countNeeds } from "./screens/needs/items.js";
import { needsScreen, requestScreen } from "./screens/needs/screen.js";
import { runsScreen } from "./screens/runs.js";
import { tasksScreen } from "./screens/tasks.js";
import { onShortcut } from "./shortcuts.js";

/**
 * By the first part of the address's path. A screen also gets the addresses under its own, such as `#/tasks/task-7`.
 * @type {Map<string, (props: any) => import("./core/view.js").View>}
 */
const SCREENS = new Map([
  ["", needsScreen],
  ["requests", requestScreen],
  ["answers", answersScreen],
  ["runs", runsScreen],
  ["tasks", tasksScreen],
  ["fleet", fleetScreen],
  ["log", logScreen],
]);

let waiting = 0;

function app() {
  if (session.hasEnded || !session.name) return doorstep();
  const before = waiting;
  waiting = countNeeds();
  if (waiting > before) announce(`${waiting} waiting for you`, "unseen");
  const screen = SCREENS.get(place.path[0] ?? "")?.({ ...place, key: href(place.path) });
  const missing = () => page({ title: "No such page" }, empty("Nothing has this address", h("a", { href: href([]) }, "See what needs you")));
  return [frame(screen ?? missing(), waiting), dialog(), announcement()];
}

aroundEachDraw((patch) => {
  patch();
  const heading = document.querySelector("main h1")?.textContent;
  const title = `${waiting > 0 && !session.hasEnded ? `(${waiting}) ` : ""}${heading ? `${heading} · ` : ""}docket`;
  if (document.title !== title) document.title = title;
});

addEventListener("keydown", onShortcut);
mount(/** @type {Element} */ (document.getElementById("app")), app);
setInterval(redraw, 1000);
void connect(signInCode);
