// JSON whose numbers stay exact. JavaScript would round 9007199254740993, and a reviewer would approve a value
// that they were not shown. Such a number is kept as its own digits, which JSON.stringify writes out again.

const exactly = (_, value, { source }) =>
  typeof value === "number" && Math.abs(value) > Number.MAX_SAFE_INTEGER ? JSON.rawJSON(source) : value;

export const parseJson = (text) => JSON.parse(text, exactly);

/** Whether a value is a JSON object, and not a list, null or an exact number. */
export const isObject = (value) =>
  typeof value === "object" && value !== null && !Array.isArray(value) && !JSON.isRawJSON(value);

export const asText = (value) => (typeof value === "string" ? value : JSON.stringify(value));
