// Values as JSON has them. Their keys may be users' names, such as "constructor".

const isObject = (value) => typeof value === "object" && value !== null;
const asMap = (object = {}) => new Map(Object.entries(object));

/** The order of an object's keys does not matter. */
export function isSame(one, other) {
  if (!isObject(one) || !isObject(other)) return one === other;
  const [ones, others] = [asMap(one), asMap(other)];
  return ones.size === others.size && [...ones].every(([key, at]) => isSame(at, others.get(key)));
}

/** Leaves out what is undefined, and empty lists and objects. */
export function withoutEmpty(object) {
  const isEmpty = (value) => value === undefined || (isObject(value) && !Object.keys(value).length);
  return Object.fromEntries(Object.entries(object).filter(([, value]) => !isEmpty(value)));
}

/** `theirs`, with the changes that lead from `base` to `mine`. `groups` are merged key by key. */
export function merged(base, mine, theirs, groups = []) {
  const maps = [base, mine, theirs].map(asMap);
  const entries = [...new Set([...maps[2].keys(), ...maps[1].keys()])].map((key) => {
    const [old, my, their] = maps.map((map) => map.get(key));
    if (groups.includes(key)) return [key, merged(old, my, their)];
    return [key, isSame(old, my) ? their : my];
  });
  return withoutEmpty(Object.fromEntries(entries));
}
