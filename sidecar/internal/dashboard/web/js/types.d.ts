// The types of the sidecar's replies. Their Go definitions are in internal/wire/api and in
// sidecar/internal/dashboard.

type Message = {
  subject: string;
  id: string;
  seq: number;
  state: string;
  due: string;
  first_due?: string;
  attempt?: number;
  max_wait?: string;
  waiting_since?: string;
  kept?: { seq: number; state: string; due: string };
  blocked_by?: string;
  tags?: string[];
  error?: string;
  content?: Excerpt;
  series?: {
    cron: string;
    time_zone?: string;
    missed: string;
    until?: string;
    left?: number;
    next_id: string;
    warning?: string;
  };
};
type Excerpt = {
  headers?: Record<string, string[]>;
  body?: string;
  body_base64?: string;
  size: number;
  clipped?: boolean;
  lost?: boolean;
};
type Letter = {
  seq: number;
  time: string;
  subject: string;
  id: string;
  code: string;
  error: string;
  content?: Excerpt;
};
type Paused = { subject: string; since: string; partial?: boolean };
type Instance = {
  id: string;
  host: string;
  version: string;
  indexes: number[] | null;
  waiting?: string;
  config_notice?: string;
  processors: number;
  partitions: number[];
};
type Partition = { partition: number; owner: string; epoch: number; pending: number; overdue: number };
type Overview = {
  pending: number;
  overdue: number;
  overdue_paused: number;
  overdue_rate_limited: number;
  overdue_since?: string;
  lag: number;
  dead_letters?: number;
  now: string;
  refusing: number;
  refusals: { subject: string; since: string; reason: string; waiting: number }[];
  problems: string[];
  paused: Paused[];
  vacant: number[] | null;
  sources: {
    stream: string;
    filter: string;
    target: string;
    cancel?: boolean;
    lag: number;
    missed: number;
    fetched: number;
    error?: string;
  }[];
  processors: {
    name: string;
    seen: number;
    filtered: number;
    deferred: number;
    failed: number;
    unmatched?: number;
    shadow?: ShadowCounts;
  }[];
  instance: string;
  instances: Instance[];
  partitions: Partition[];
  settings: { name: string; prefix: string; version: string };
};
type ShadowCounts = {
  seen: number;
  would_drop: number;
  would_defer: number;
  would_change: number;
  would_fail: number;
  unmatched: number;
  missed: number;
  samples?: { would: string; subject: string; id: string; time: string; error?: string }[];
};
type Step = {
  scheduled: number;
  delivered: number;
  cancelled: number;
  other: number;
  timed: number;
  median: number;
  p99: number;
};
type Version = {
  version: number;
  time?: string;
  by?: string;
  file?: string;
  processors: string[];
  text?: string;
  rolled_back_to?: number;
};

// The parts of requests, and the replies to changes.

type Steps = { step: number; steps: number; offset?: number };
type When = { in?: string; at?: string; time_zone?: string };
type Matching = { subject?: string; tag?: string; due_from?: string; due_before?: string };
type Search = Matching & { id?: string; recurring?: boolean; time_zone?: string; after?: string; limit: number };
type Batch = { dry_run?: boolean; up_to?: number; after?: string };
type Bulk = { matched: number; done: number; too_late: number; problems?: string[]; up_to: number; next?: string };
type Outcome = { result: string; state?: string; due?: string };
type Nothing = Record<string, never>;

/** Each verb's request and reply. */
type Verbs = {
  overview: [Nothing, Overview];
  search: [Search, { messages: Message[]; next?: string; selection: Matching; now: string }];
  message: [{ id: string; with_content?: boolean }, Message];
  due: [{ typed: string; time_zone: string }, When];
  forecast: [Steps, { from: number; counts: number[] }];
  activity: [Steps, { from: number; steps: Step[]; whole: Step }];
  letters: [{ subject: string; before: number }, { letters: Letter[]; more: boolean }];
  letter: [{ seq: number }, Letter];
  discard: [{ seq: number }, Nothing];
  cancel: [{ id: string }, Outcome];
  move: [{ id: string } & When, Outcome];
  pause: [{ subject: string }, Outcome];
  resume: [{ subject: string }, Outcome];
  "cancel-matching": [Matching & Batch, Bulk];
  "move-matching": [Matching & When & { jitter?: string } & Batch, Bulk];
  "dead-retry": [{ subject: string; to?: string; headers?: Record<string, string[]> } & When & Batch, Bulk];
  "cron-next": [{ cron: string; stored: true; time_zone?: string; from: string; count: number }, { runs: string[] }];
  "processors-history": [Nothing, { versions: Version[] }];
  "processors-show": [{ version: number }, Version];
  "processors-rollback": [{ version: number; if_version: number }, { version: number }];
};

/** The state of a repeated request: its last answer, and its error if the last attempt failed. */
type Live<T> = { data?: T; error?: string };

// The virtual DOM of dom.js.

type Props = Record<string, string | number | boolean | undefined | EventListener | Record<string, string>>;
type View = { tag: string; props: Props; children: (View | string)[] };
type Child = View | string | number | false | null | undefined | Child[];
