// How the server's options name a class: by its label, in any letter case, or by its number.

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

const isSame = (one, other) => one.toLowerCase() === other.toLowerCase();
