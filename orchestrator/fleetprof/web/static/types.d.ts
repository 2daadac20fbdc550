// The shapes that the pages share. `api` has the API's own models, which `./run check` generates.

/** `One`, on which the fields that only `Other` has can be read as undefined. */
type Only<One, Other> = One & { [Name in Exclude<keyof Other, keyof One>]?: undefined };
type CaptureRecord = Only<api.ProfileRecord, api.BatchRecord> | Only<api.BatchRecord, api.ProfileRecord>;
/** What the capture form can take over from a record or from a finding's next step. */
type CaptureOptions = Pick<
  api.ProfileRecord,
  "kind" | "duration" | "sampling" | "repeat" | "interval" | "tags"
> &
  Partial<Pick<api.ProfileRecord, Switch | "rate" | "last" | "since" | "node_id" | "pid">>;
type Switch = {
  [Name in keyof api.RuleCapture]: api.RuleCapture[Name] extends boolean ? Name : never;
}[keyof api.RuleCapture];

// The API's schema leaves these parts open, so that older clients can read newer ones.
type Rule = Omit<api.Rule, "selector" | "capture" | "condition"> & {
  selector: api.Selector;
  capture: api.RuleCapture;
  condition: { type: string } & Params;
};
type Recorder = Omit<api.Recorder, "selector"> & { selector: api.Selector };

/** The items of each of the API's lists. */
interface Lists {
  nodes: api.Node;
  processes: api.Process;
  profiles: api.ProfileRecord;
  batches: api.BatchRecord;
  rules: Rule;
  recorders: Recorder;
  destinations: api.Destination;
}

interface ListPage<Item> {
  items: Item[];
  next_cursor: string | null;
  warnings: api.Notice[];
}

interface Replies {
  service: api.ServiceInfo;
  health: api.Health;
  doctor: api.Diagnosis;
  time: string;
}

type RecordId =
  { profiling_id: string; batch_id?: string | null } | { profiling_id?: null; batch_id: string };

/** What a GET of this path returns. For other paths, the caller states the type. */
type Reply<Path> = Path extends keyof Lists
  ? ListPage<Lists[Path]>
  : Path extends keyof Replies
    ? Replies[Path]
    : unknown;

interface CallOptions {
  params?: Params;
  body?: object;
  headers?: Strings;
  signal?: AbortSignal;
  retry?: boolean;
  asFile?: boolean;
}

type Problem = import("./lib/api.js").Problem;
type Service = Awaited<ReturnType<typeof import("./lib/session.js").describeService>>;

/** What the router gives a page. `signal` aborts when the user leaves it. */
interface Page {
  root: HTMLElement;
  path: string;
  params: Strings;
  signal: AbortSignal;
  service: Service;
  setTitle(title: string): void;
}

type Control = HTMLInputElement | HTMLSelectElement;
/** A title, and optionally a class. */
type Column = Child[];

interface NodeRow {
  node: api.Node;
  members: api.Process[];
}

interface ProcessRow {
  process: api.Process;
  /** What it is listed under. */
  above?: api.Node | api.Process;
  depth: number;
}

type FleetRow = NodeRow | ProcessRow;

/** The items that can be created, edited and deleted, by the noun for one. */
interface Editable {
  rule: Rule;
  recorder: Recorder;
  destination: api.Destination & Partial<api.NewDestination>;
}

/** Receives the saved item, or nothing on Cancel. */
type OnClose<Item> = (saved?: Item) => Promise<void>;

/** `item` is null for a new one. */
type FormOf<Item> = (item: Item | null, onClose: OnClose<Item>) => HTMLElement | Promise<HTMLElement>;

interface CardButtons {
  edit: HTMLElement;
  remove: HTMLElement;
}
