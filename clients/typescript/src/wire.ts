// What the server sends and takes, under its own names. A test checks these against /openapi.json.

export type Json = null | boolean | number | string | Json[] | JsonObject;
export interface JsonObject {
  [name: string]: Json;
}

/** What a call does when it needs a person. */
export type Mode = "wait" | "park" | "refuse";
export type Action = "allow" | "warn" | "redact" | "require_approval" | "block";
export type RequestState = "pending" | "granted" | "denied" | "changed" | "expired" | "cancelled";

export type RefusalKind =
  | "invalid_call"
  | "gate_denied"
  | "approval_denied"
  | "approval_timeout"
  | "approval_parked"
  | "approval_unavailable"
  | "run_cancelled"
  | "lease_lost"
  | "policy_invalid"
  | "log_tampered"
  | "gate_failed";

export interface ToolDescription {
  name: string;
  parameters?: JsonObject;
  paths?: [pointer: string, access: "read" | "write"][];
  shell_line?: string;
}

export interface Terms {
  run?: string;
  context?: JsonObject;
  mode?: Mode;
  timeout?: string;
}

export interface CallRequest extends Terms {
  tool: ToolDescription;
  arguments: JsonObject;
  read_only?: boolean;
  accept_changes: boolean;
  answer_once: boolean;
}

export interface TextRequest extends Terms {
  hook: "pre_input" | "pre_output";
  text: string;
}

/** The checkpoint's yes. */
export interface Clearance {
  /** The call's id, for reporting its outcome. */
  call: string;
  /** The arguments that an approver changed. */
  changes: JsonObject;
  /** The verdict; `require_approval` if a person granted it. */
  action: Action;
  rules: string[];
  /** The messages of `warn` rules. */
  warnings: string[];
}

export interface Refusal {
  kind: RefusalKind;
  reason: string;
  rules: string[];
  token: string | null;
}

/** How a tool ended. With `timed_out` or `unknown` it may have done its work, so a budget keeps its share. */
export interface Outcome {
  result?: Json;
  error?: string;
  timed_out?: boolean;
  unknown?: boolean;
}

/** What the model may read: the `result`, or the `error` if the tool failed. */
export interface ScreenedOutcome {
  result?: Json;
  error?: string | null;
  warnings: string[];
}

export interface Screened {
  text: string;
  warnings: string[];
}

export interface RequestStatus {
  token: string;
  /** `granted` is no leave to run the tool. Make the same call again, which uses the grant. */
  state: RequestState;
  expires_at: string;
  answered_by: string | null;
  /** The approver's reason, or why docket ended the request. */
  answer_reason: string | null;
  changes: JsonObject;
}
