export {
  type CallTerms,
  type Cleared,
  Docket,
  type DocketOptions,
  type Terms,
  type Tool,
  type ToolTraits,
} from "./docket.js";
export { DocketError, Refused, ToolFailed, Withheld } from "./errors.js";
export type { Json, Mode, Outcome, RefusalKind, RequestState, RequestStatus, ScreenedOutcome } from "./wire.js";
