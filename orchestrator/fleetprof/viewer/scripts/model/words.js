// The viewer's words for what it draws: calls of functions or, in a heap census, paths to objects.

const OF_CODE = {
  item: "function",
  Item: "Function",
  Self: "Self",
  parents: "Callers",
  children: "Callees",
  own: "Your code",
  through: "stacks through",
  focus: "Show only its stacks",
  topDown: "Callers above callees, the heaviest on the left",
  inverted: "The functions where stacks end, above their callers",
  narrow: "Calls too narrow to draw. Click to see them.",
};
const OF_CENSUS = {
  item: "path",
  Item: "Path",
  Self: "Own",
  parents: "Held by",
  children: "Holds",
  own: "Holders",
  through: "what is held by",
  focus: "Show only what it holds",
  topDown: "Holders above what they hold, the largest on the left",
  inverted: "Each path's own bytes, above its holders",
  narrow: "Paths too narrow to draw. Click to see them.",
};

/** @param {GraphData} data */
export const wordsFor = (data) => (data.is_census ? OF_CENSUS : OF_CODE);
