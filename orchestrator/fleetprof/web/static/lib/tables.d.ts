// The types of tables.js, which web/tables.py generates.

export const KINDS: Record<
  string,
  { label: string; purpose: string; isDump: boolean; isCensus: boolean; isTraced: boolean }
>;
export const OPTIONS: Record<string, { label: string; kinds: string[] }>;
export const PAUSE_EFFECT: string;
export const SWITCHES: Switch[];
export const FORMATS: {
  name: string;
  label: string;
  media_type: string;
  kinds: string[];
  attachment: boolean;
  diff: boolean;
}[];
export const NEW_RULES: Record<string, Rule>;
export const NEW_RECORDER: { keep: number };
export const NEW_DESTINATION: { format: string; formatByHost: Strings };
export const MAX_NOTIFIED: number;
