import { component } from "../core/view.js";
import { page } from "../parts/layout.js";

export const needsScreen = component(() => (/** @type {import("../core/address.js").Place} */ { path }) => page({ title: path[1] ?? "Needs you" }));
