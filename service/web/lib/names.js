// Names. The server's options name a class by its label, in any letter case, or by its number.

/** The server splits at commas and colons, trims, and ignores case, so some labels go by number. */
export function nameOfClass(classId, labels) {
  const label = labels[classId];
  const isUnique = labels.filter((one) => isSame(one, label)).length === 1;
  return label && label === label.trim() && !/[,:]/.test(label) && isUnique ? label : `${classId}`;
}

/** The name itself, if the model has no such class. */
export function labelOfName(name, labels) {
  const byNumber = /^\d+$/.test(name) ? labels[name] : null;
  return labels.find((label) => isSame(label, name)) ?? byNumber ?? name;
}

/** Such as "line2", if one of the `items` is called "line1". */
export function freeName(start, items) {
  let number = 1;
  while (items.some(({ name }) => name === `${start}${number}`)) number++;
  return `${start}${number}`;
}

const isSame = (one, other) => one.toLowerCase() === other.toLowerCase();
