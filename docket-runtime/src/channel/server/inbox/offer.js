// The confirming step of an answer that lasts: the rule as it will be saved.

import { element } from "./inbox.js";

/**
 * @typedef {"run" | "project"} Lasts
 * @typedef {{id: string, allows: string[], rules: string, run: string | null, project: string}} Offer
 */

/**
 * @param {Offer} offer
 * @param {Lasts} lasts
 */
export function describeOffer(offer, lasts) {
  return [
    element("p", "place", `${offer[lasts]}, this allows:`),
    element("ul", "", ...offer.allows.map((words) => element("li", "", words))),
    element("pre", "", offer.rules.trimEnd()),
  ];
}
